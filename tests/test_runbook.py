import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.persistence.stages import traces
from tests.rigs.servers import eventually

ROOT = Path(__file__).parent.parent
RUN_ID = re.compile(r"\b[0-9a-f]{20}\b")
STARTED_AT = re.compile(r"(?<=--started-at )\S+")
DURATION = re.compile(r"[\d.]+ s\b")


def transcript():
    """Each command of the runbook, with the output that the page shows for it."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/runbook.md").read_text(), re.DOTALL)
    return [entry.split("\n", 1) for block in blocks for entry in re.split(r"(?m)^\$ ", block)[1:]]


def shell(project, command):
    script = f'runner() {{ {shlex.quote(sys.executable)} -m runner "$@"; }}; set -o pipefail; {command}'
    options = {"cwd": project.folder, "env": project.environment(), "input": "y\n", "text": True, "timeout": 120}
    done = subprocess.run(["bash", "-c", script], **options, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_runbook_clears_its_incident_and_repeats_no_payment(project):
    shutil.copy(ROOT / "examples/incident/incident.py", project.folder)
    ids, starts, summaries = {}, {}, []  # by the page's times and the prefixes of its ids, those of this rehearsal

    def ours(text):
        text = STARTED_AT.sub(lambda found: starts.get(found[0], found[0]), text)
        return re.sub(r"\b([0-9a-f]{8})(?:[0-9a-f]{12})?\b", lambda found: ids.get(found[1], found[0]), text)

    for command, shown in transcript():
        output = shell(project, ours(command))
        ids |= {page[:8]: own for page, own in zip(RUN_ID.findall(shown), RUN_ID.findall(output), strict=True)}
        starts |= dict(zip(STARTED_AT.findall(shown), STARTED_AT.findall(output), strict=True))
        if "dlq summary" in command:
            summaries.append([group.count for group in project.client.dead_letter_groups()])
        if shown and command.startswith(("runner", "MENDED")):
            assert DURATION.sub("", ours(shown).splitlines()[-1]) in DURATION.sub("", output)

    assert summaries == [[900, 40, 3], []]
    assert project.client.status().runs["completed"] == 943
    payments = Counter(line.split()[0] for line in (project.folder / "bank.log").read_text().splitlines())
    assert payments == {f"rf_{order}": 1 for order in range(1, 944)}


def test_two_operators_who_redrive_at_once_cause_one_execution(project, real_store):
    project.write_app("""
        @app.agent
        def fails(number: int):
            note(number)
            raise KeyError("still broken")
    """)
    runs = project.client.enqueue_many("fails", [{"number": number} for number in range(300)])
    project.start_worker()
    eventually(lambda: project.client.status().dead_letters == 300, seconds=120)

    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE) | {"stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-m", "runner", "dlq", "redrive", "--all", "--by"]
    with (
        subprocess.Popen([*command, "ana"], env=project.environment(), **pipes) as ana,
        subprocess.Popen([*command, "bo"], env=project.environment(), **pipes) as bo,
    ):
        # Both have seen all 300 before either says yes. The runs die again at once, under the slower one's hands.
        for operator in (ana, bo):
            assert any("add --yes" in line for line in operator.stdout)
        for operator in (ana, bo):
            print("y", file=operator.stdin, flush=True)
        reports = [operator.stdout.read() for operator in (ana, bo)]

    redriven = [int(re.search(r"Redrove (\d+)", report)[1]) for report in reports]
    assert sum(redriven) == 300
    assert Counter(event.by for event in project.client.events(kind="run_redriven")) == Counter(
        ana=redriven[0], bo=redriven[1]
    )
    eventually(lambda: project.client.status().dead_letters == 300, seconds=120)
    assert Counter(project.notes()) == {str(number): 2 for number in range(300)}

    assert project.client.purge(all=True).done == 300
    assert traces(real_store, runs[0]) == set()
