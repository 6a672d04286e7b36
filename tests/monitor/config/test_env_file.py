import os
from pathlib import Path

import pytest
from dotenv import set_key
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.config import load_config
from monitor.environment import variables_of
from monitor.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(saved, **options):
        (tmp_path / "prod.toml").write_text('heartbeat_url = "https://example.com/${BEAT}"')
        (tmp_path / "prod.env").write_bytes(saved)
        return load_config(tmp_path / "prod.toml", **options)

    return load


def beat(config):
    return config.heartbeat_url.get_secret_value().rpartition("/")[2]


@pytest.mark.parametrize(
    "saved", [b"BEAT=a$b${C}", b"\xef\xbb\xbfBEAT = 'a$b${C}'\r\n", b'# a note\n\nexport BEAT="a$b${C}" # another\n']
)
def test_the_file_beside_the_config_gives_its_variables_as_they_are_written(load, saved):
    assert beat(load(saved)) == "a$b${C}"
    assert "BEAT" not in os.environ


def test_the_environment_wins_unless_it_is_empty(load, monkeypatch):
    for exported, expected in (("exported", "exported"), ("", "saved")):
        monkeypatch.setenv("BEAT", exported)
        assert beat(load(b"BEAT=saved")) == expected


def test_it_may_override_settings(load):
    config = load(b"BEAT=a\nDAWNWATCH_NAME=eu\nDAWNWATCH_WEB__LISTEN=127.0.0.1:9999\nDAWNWATCH_TOKEN=b")
    assert (config.name, config.web.listen) == ("eu", "127.0.0.1:9999")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"A=1\n\n\nBEAT='hunter2", "prod.env, line 4: write it as NAME='value'"),
        (b"A=1\r\nhunter2\r\n", "prod.env, line 2: write it as"),
        (b"A=1\nBEAT=hunter2\xe9", "prod.env, line 2: this is not UTF-8"),
        (b"A=hunter2", "BEAT is not set: export it, or put it in .*prod.env"),
    ],
)
def test_a_fault_is_named_and_never_quoted(load, saved, cause):
    with pytest.raises(UserError, match=cause) as caught:
        load(saved)
    assert "hunter2" not in str(caught.value)


def test_another_users_file_stops_only_what_needs_the_secrets(load, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_text", refuse)  # root can read any file
    assert load(b"", offline=True).name == "default"
    with pytest.raises(UserError, match=r"prod\.env: Permission denied"):
        load(b"")


@settings(max_examples=50)
@given(st.text("a密 #$'\"\\{}=n", min_size=1))
def test_any_password_that_init_saves_reads_back(tmp_path, password):
    set_key(tmp_path / "prod.env", "SAVED", password)
    assert variables_of(tmp_path / "prod.toml")["SAVED"] == password


@settings(max_examples=100)
@given(st.text("BEAT='\" #\\\r\n\0${}"))
def test_any_file_is_read_or_refused_by_its_line(load, text):
    try:
        assert load(f"BEAT=a\n{text}".encode()).heartbeat_url
    except UserError as error:
        assert "prod.env, line " in str(error)
