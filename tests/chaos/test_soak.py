import re
import subprocess
import sys

import pytest

from tests.chaos.plan import FAULTS
from tests.rigs.mutants import ROOT

pytestmark = pytest.mark.timeout(300)


def chaos(*options):
    """Run the soak, and return its exit code, the figures that it printed, and all of its output."""
    command = [sys.executable, "-m", "tests.chaos", "--seed", "1", *options]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as soak:
        try:
            output = soak.communicate()[0]
        finally:
            soak.terminate()
    figures = {
        name: int(count.replace(",", "")) for count, name in re.findall(r"^ +([\d,]+)  (.+)$", output, re.MULTILINE)
    }
    return soak.returncode, figures, output


def test_the_promises_hold_through_one_fault_of_each_kind():
    code, figures, output = chaos("--runs", "600", "--light", "0.5", "--faults", str(len(FAULTS)))

    assert code == 0, output
    assert figures["runs accepted"] == 600
    assert figures["runs that were in doubt"] > 0
    assert figures["replies dropped"] > 0
    for seen in ("runs cancelled", "redrives", "runs purged", "runs that waited for a key"):
        assert figures[seen] > 0, output
    for seen in ("sagas undone", "runs stopped by their budget", "ticks", "runs erased", "plain texts in the dumps"):
        assert figures[seen] > 0, output
    for seen in ("payments approved", "payments denied", "writes undone after a cancel"):
        assert figures[seen] > 0, output
    for seen in ("messages sent again", "starts over", "talks that lost a worker", "children cancelled with a parent"):
        assert figures[seen] > 0, output


def test_the_promises_hold_on_a_cluster_that_moves_a_shard_fails_over_and_loses_a_primary():
    faults = ("--only", "kill-primary", "--only", "reshard", "--only", "fail-over")
    code, figures, output = chaos("--cluster", "--encrypt", "--shards", "4", "--runs", "60", "--faults", "3", *faults)

    assert code == 0, output
    assert figures["runs accepted"] == 60
    for seen in ("children in another shard", "limited calls from another shard", "runs stored under the old key"):
        assert figures[seen] > 0, output


def test_the_soak_fails_with_the_fence_switched_off(tmp_path):
    code, figures, output = chaos(
        "--runs", "1", "--faults", "1", "--only", "kill-child", "--mutant", "skip the fence", "--keep", tmp_path
    )

    assert (code, figures["repeated once effects"]) == (1, 1), output
