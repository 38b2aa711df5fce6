from pathlib import Path

import pytest

from runner import InvalidInput, Settings


def test_the_defaults_are_the_documented_ones():
    settings = Settings()
    assert (settings.redis_url, settings.data_dir) == (None, Path(".runner"))
    assert (settings.lease, settings.retention) == (10, 7 * 86_400)


def test_arguments_outrank_variables_which_outrank_the_env_file(monkeypatch):
    Path(".env").write_bytes(b"\xef\xbb\xbfRUNNER_LEASE=1m\r\nOTHER_PROGRAM=1\r\n")
    assert Settings().lease == 60
    monkeypatch.setenv("RUNNER_LEASE", "2m")
    assert Settings().lease == 120
    assert Settings(lease="3m").lease == 180


@pytest.mark.parametrize(("name", "value"), [("LEASE", "0"), ("RETENTION", "-1d"), ("NAMESPACE", "a{b}")])
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"RUNNER_{name}", value)
    with pytest.raises(InvalidInput, match=f"RUNNER_{name} is not valid"):
        Settings()


def test_a_misspelt_argument_is_refused():
    with pytest.raises(InvalidInput, match="no setting redis_uri"):
        Settings(redis_uri="")


def test_an_env_file_in_another_encoding_is_refused():
    Path(".env").write_text("RUNNER_LEASE=5", encoding="utf-16")
    with pytest.raises(InvalidInput, match="not UTF-8"):
        Settings()


def test_a_tilde_in_the_data_dir_is_the_home_folder():
    Path(".env").write_text("RUNNER_DATA_DIR=~/runs")
    assert Settings().data_dir == Path.home() / "runs"


def test_printing_the_settings_shows_no_password():
    settings = Settings(redis_url="unix://:hunter2@/absent.sock")
    assert "hunter2" not in f"{settings} {settings!r}"
