"""Measure Runner beside its peers, print each goal as met or missed, and write the figures and a chart."""

import json
import math
import time
from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.compare import chart, facts
from benchmarks.compare.results import Result
from benchmarks.compare.rows import ROWS, Row
from benchmarks.rig import ROOT, conclude, positive
from benchmarks.systems import NAMES, fresh_system, prepare

REPEATS = 3
QUICK_SHARE = 0.2


def parse_options() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[*ROWS], metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--systems", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--repeats", type=positive, metavar="N", help=f"default: {REPEATS}, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="a fifth of the work: too little to quote")
    parser.add_argument(
        "--output", type=Path, default=ROOT / "build/bench", metavar="STEM", help="writes STEM.json and STEM.svg"
    )
    options = parser.parse_args()
    options.repeats = options.repeats or (1 if options.quick else REPEATS)
    return options


def chosen_rows(options: Namespace) -> dict[str, Row]:
    rows, share = {}, QUICK_SHARE if options.quick else 1
    for name in options.rows:
        entrants = [one for one in ROWS[name].entrants if one.system in options.systems]
        if entrants:
            rows[name] = ROWS[name]._replace(
                entrants=[one._replace(count=math.ceil(one.count * share)) for one in entrants]
            )
    if not rows:
        raise SystemExit("None of those systems takes part in those rows.")
    return rows


def measure(row: Row, repeats: int) -> list[Result]:
    """The entrants take turns, and each repeat begins with the next, so that a change in load falls on them all."""
    taken = {entrant.label: [] for entrant in row.entrants}
    for repeat in range(repeats):
        first = repeat % len(row.entrants)
        for entrant in row.entrants[first:] + row.entrants[:first]:
            with fresh_system(entrant.system, durable=row.durable, **entrant.settings) as system:
                taken[entrant.label].append(entrant.measure(system, entrant.count))
    return [
        Result(figure, {label: [round(figures[at], 3) for figures in rounds] for label, rounds in taken.items()})
        for at, figure in enumerate(row.figures)
    ]


def main() -> None:
    options = parse_options()
    rows = chosen_rows(options)
    systems = [name for name in NAMES if any(one.system == name for row in rows.values() for one in row.entrants)]
    prepare(systems)
    figures_file, chart_file = Path(f"{options.output}.json"), Path(f"{options.output}.svg")
    figures_file.parent.mkdir(parents=True, exist_ok=True)

    machine = facts.machine()
    report = {
        "began": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine,
        "versions": facts.versions(systems),
        "repeats": options.repeats,
        "quick": options.quick,
        "rows": {},
    }
    setup = f"{machine['cores']} cores of {machine['cpu']}.{' A quick run.' if options.quick else ''}"
    print(f"Medians of {options.repeats}, and ranges. {setup} They were {machine['busy_percent_before']:.0f}% busy.")

    results = []
    for name, row in rows.items():
        started = time.monotonic()
        results += (new := measure(row, options.repeats))
        print(*(f"\n{result.table()}" for result in new), sep="\n", flush=True)
        report["rows"][name] = {
            "synced": row.durable,
            "seconds": round(time.monotonic() - started),
            "entrants": {one.label: {"count": one.count, "settings": one.settings} for one in row.entrants},
            "figures": [result.as_json() for result in new],
        }
        figures_file.write_text(json.dumps(report, indent=2) + "\n")  # now, so that a later failure does not lose it

    caption = f"Bars are medians of {options.repeats}, and lines are ranges. {setup}"
    chart_file.write_text(chart.draw([result for result in results if result.figure.charted] or results, caption))
    print(f"\nWrote {figures_file} and {chart_file}.")
    if met := [verdict.met for result in results for verdict in result.verdicts().values()]:
        conclude(f"all {len(met)} goals." if all(met) else f"{met.count(False)} of {len(met)} goals.", all(met))


if __name__ == "__main__":
    main()
