import pytest

from runner import step

MARKUP = "[red]x[/nope]:smile:"
ESCAPES = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.mark.parametrize("terminal", [False, True], ids=["pipe", "terminal"])
@pytest.mark.parametrize(
    "command", ["show ID", "list", "events", "dlq list", "dlq redrive ID --dry-run", "show ID --json"]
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
