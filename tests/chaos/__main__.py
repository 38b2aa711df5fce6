"""`make chaos`: a soak, and its findings. Exits 1 if a promise was broken."""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.plan import FAULTS, plan
from tests.chaos.soak import soak
from tests.rigs.mutants import MUTANTS, ROOT, copy_source

BREACHES_SHOWN = 10


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    parser.add_argument("--runs", type=int, default=20_000, help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--only", action="append", choices=FAULTS, help="a kind of fault; repeat it for more")
    parser.add_argument("--mutant", choices=MUTANTS, help="run the daemons on a copy of the source with this bug")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the ledger and the log in a folder under DIR")
    options = parser.parse_args()
    if options.keep and not options.keep.is_dir():
        parser.error(f"--keep: {options.keep} is not a folder")
    if not 0 < options.faults <= options.runs:
        parser.error("--faults must be at least 1 and at most --runs, since each fault is aimed at a run")
    return options


def main():
    options, started = parse(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the daemons have sessions of their own, and must go too
    rounds = plan(options.seed, options.runs, options.faults, options.only or FAULTS)
    folder = Path(tempfile.mkdtemp(prefix="chaos", dir=options.keep)).resolve()
    source = copy_source(folder / "source", MUTANTS[options.mutant]) if options.mutant else ROOT
    print(f"Seed {options.seed}: {options.runs:,} runs and {options.faults:,} faults, in {folder}", flush=True)

    def show_progress(number):
        if number % 20 == 0:
            print(f"{number:>8,}  faults after {time.monotonic() - started:.0f} s", flush=True)

    findings = soak(rounds, folder, source, show_progress)

    show("Faults", dict(sorted(Counter(round.fault for round in rounds).items())))
    show("Seen", findings.seen)
    show("Breaches", {name: len(breaches) for name, breaches in findings.breaches.items()})
    if shown := [breach for breaches in findings.breaches.values() for breach in breaches[:BREACHES_SHOWN]]:
        print("", *shown, sep="\n")
        print(f"\nBROKEN with seed {options.seed}. The ledger, the log and these runs' events are in {folder}.")
        return 1
    if not options.keep:
        shutil.rmtree(folder)
    print(f"\nEvery promise held, in {time.monotonic() - started:.0f} s.")
    return 0


def show(title, counts):
    print(f"\n{title}", *(f"{count:>8,}  {name}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    sys.exit(main())
