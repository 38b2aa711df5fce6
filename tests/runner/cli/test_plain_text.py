import pytest

from runner import step

MARKUP = "[red]x[/nope]:smile:"
ESCAPES = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.mark.parametrize("terminal", [False, True], ids=["pipe", "terminal"])
@pytest.mark.parametrize(
    "command",
    [
        *("show ID", "list", "events", "show ID --json", "dlq list", "dlq summary", "dlq export"),
        *("dlq redrive ID --dry-run", "dlq purge --all --dry-run"),
    ],
)
def test_markup_and_escapes_in_a_run_stay_text(cli, rig, monkeypatch, command, terminal):
    @step(effect="once", name=MARKUP)
    def write(text: str) -> None:
        raise ValueError(text)

    run = rig.run(lambda text: write(text), {"text": MARKUP + ESCAPES}, name=MARKUP)
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    done = cli(*command.replace("ID", run.id).split())
    assert done.code == 0
    assert MARKUP in done.out
    assert not any(active in done.out for active in ("\x1b]", "\x07", "\x9b", "\r", "\u202e"))


def test_an_error_message_quotes_escapes_as_text(cli):
    message = cli("enqueue", "a", "--from", MARKUP + ESCAPES).refusal(2)
    assert MARKUP + r"\x1b]0;title\x07\x9b2J\r\u202e" in message


@pytest.mark.parametrize("terminal", [False, True], ids=["pipe", "terminal"])
@pytest.mark.parametrize("command", ["dlq summary", "dlq list", "dlq purge --all --dry-run", "events"])
def test_an_error_cannot_pass_a_line_of_its_own_for_a_command(cli, dead, monkeypatch, command, terminal):
    dead(type(MARKUP, (Exception,), {"category": ESCAPES})("<b>x</b>\nrunner dlq purge --all"))
    monkeypatch.setattr("runner.cli.bulk.RUNS_LISTED", 0)
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    assert rf"{MARKUP} [\x1b]0;title\x07\x9b2J\r\u202e]: <b>x</b>\nrunner dlq purge" in cli(*command.split()).out


def test_an_operators_name_and_note_stay_text(cli, dead):
    cli("dlq", "redrive", run_id := dead(), "--by", MARKUP, "--note", ESCAPES)
    assert rf"by={MARKUP} note=\x1b]0;title\x07" in cli("dlq", "show", run_id).out
