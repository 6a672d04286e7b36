import json
import tomllib
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config import load_config, parse_config
from monitor.config.schema import json_schema
from monitor.errors import UserError
from rules.calendar import parse_schedule
from rules.settings import parse_clock, parse_quiet_span
from rules.words import format_duration, parse_duration

ROOT = Path(__file__).parents[2]
RULE = '[[rules]]\nname = "nightly"\n'
USAGE = (
    RULE
    + 'trigger = "resource_usage"\nabove = 90\n[[automations]]\nname = "shed"\nrule = "nightly"\naction = "terminate"\n'
)


def refusal(text):
    with pytest.raises(UserError) as caught:
        parse_config(text, Path("dw.toml"))
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('timezon = "UTC"', 'dw.toml, line 1: timezon: unknown key; did you mean "timezone"?'),
        (
            '\ntimezone = "Asia/Shangai"',
            'line 2: timezone: "Asia/Shangai" is not an IANA time zone; did you mean "Asia/Shanghai"?',
        ),
        (RULE + 'trigger = "resource_usage"\nabove = "90%"', "above: must be a number, without quotes"),
        ('timezone = "../../etc/passwd"', "is not an IANA time zone"),
        (RULE + 'trigger = "overtme"', 'rules "nightly": unknown trigger "overtme"; did you mean "overtime"?'),
        (RULE + 'trigger = "overtime"\nafter = 30', 'line 4: rules "nightly", after: "30" is not a duration'),
        (RULE + 'trigger = "overtime"\nafter = "30"', 'as in "30s", "30m" or "30h"'),
        (RULE + 'trigger = "overtime"', 'line 1: rules "nightly", after: is missing'),
        (RULE + 'trigger = "error"\nby = "08:00"', "by: unknown key"),
        (RULE + 'trigger = "uncompleted"\nby = "48:00"', "from 00:00 to 47:59"),
        (RULE + 'trigger = "error"\nnodes = "a"', "nodes: must be a list"),
        (RULE + 'trigger = "error"\nnodes = []', "nodes: must not be empty"),
        (
            RULE + 'trigger = "error"\ndays = [\n"mon",\n"thur",\n]',
            'line 4: rules "nightly", days: "thur" is not allowed; did you mean "thu"?',
        ),
        (RULE + 'trigger = "error"\nmax_alerts = 0', 'neither a number from 1 nor "until_ack"'),
        (RULE + 'trigger = "error"\nnotify = ["ana"]', '"ana" is not a recipient'),
        (RULE + 'trigger = "error"\nnotify = ["channel:lag"]', 'there is no channel "lag"; did you mean "log"?'),
        (RULE + 'trigger = "error"\nbaselines = ["x"]', 'there is no baseline "x"'),
        (RULE + 'trigger = "error"\nquiet_hours = ["night"]', "is not a span of quiet hours"),
        (
            RULE + 'trigger = "error"\n' + RULE + 'trigger = "error"',
            'line 5: rules "nightly", name: the name "nightly" is used twice',
        ),
        ('rules = [{ name = "scans", trigger = "error" }]', "a built-in rule"),
        ('defaults.quiet_hours = ["23:00-07:00"]', "defaults.quiet_hours: unknown key"),
        ('people.ana.channels = ["ops"]', 'people.ana.channels: there is no channel "ops"'),
        ('shifts.s = { rotation = ["a", "b"] }', "a rotation needs a `start`"),
        ('shifts.s = { rotation = ["a"] }', 'there is no person "a"'),
        (USAGE + 'mode = "enforce"\nresource_groups = ["etl"]', "needs `max_instances`"),
        (USAGE + 'mode = "enforce"\nmax_instances = 5\nresource_groups = ["e*"]', "without patterns"),
        (USAGE + "max_instances = 2001", "less than or equal to 2000"),
        (USAGE.replace('"resource_usage"\nabove = 90', '"error"'), "is not a resource_usage or waiting_count rule"),
        ('database = "${NOT_SET_ANYWHERE}"', "database: the environment variable NOT_SET_ANYWHERE is not set"),
        ('name = "a\\u0000"', "must not hold a line break or another control character"),
        ("a = = 1", "this is not valid TOML"),
    ],
)
def test_a_wrong_config_is_refused_with_the_file_the_entry_and_the_cause(text, expected):
    assert expected in refusal(text)
    assert "\n" not in refusal(text)


def test_a_refusal_never_shows_a_secret():
    assert "hunter2" not in refusal(
        'database = "mysql://me:hunter2@db"\nchannels.a = { kind = "slack", url = "hunter2" }'
    )


def test_variables_fill_strings_and_override_top_level_settings(monkeypatch):
    monkeypatch.setenv("TEAM", "dw")
    monkeypatch.setenv("DAWNWATCH_POLL_INTERVAL", "1m")
    monkeypatch.setenv("DAWNWATCH_WEB__LISTEN", "127.0.0.1:9000")
    config = parse_config('poll_interval = "2s"\n' + RULE + 'trigger = "error"\nworkspaces = ["${TEAM}_*", "$${TEAM}"]')
    assert (config.poll_interval, config.web.port, config.rules[0].workspaces) == (60, 9000, ("dw_*", "${TEAM}"))
    monkeypatch.setenv("DAWNWATCH_POLL_INTERVAL", "soon")
    assert refusal("").startswith('DAWNWATCH_POLL_INTERVAL: "soon" is not a duration')


def test_work_on_a_recording_needs_no_secrets():
    text = """
        database = "${UNSET_1}"
        sources = [{ name = "prod", kind = "airflow", url = "${UNSET_2}" }]
        channels.ring = { kind = "apprise", url = "${UNSET_3}", method = "phone" }
    """
    config = parse_config(text, offline=True)
    assert (config.sources[0].name, config.channels["ring"].method) == ("prod", "phone")


@pytest.mark.parametrize("by", ['"08:00"', '"8:00"', "08:00:00", '" 8:00:00 "'])
def test_a_file_from_a_windows_editor_reads_as_a_clean_one(tmp_path, by):
    text = f'[[rules]]\r\nname = "夜间"\r\ntrigger = "uncompleted"\r\n\r\nby = {by}\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-8-sig"))
    (rule,) = load_config(tmp_path / "c.toml").rules
    assert (rule.name, rule.by) == ("夜间", 8 * 3600)


@pytest.mark.parametrize(("encoding", "line"), [("gbk", 2), ("utf-16", 1)])
def test_bytes_that_are_not_utf8_are_refused_with_their_line(tmp_path, encoding, line):
    (tmp_path / "c.toml").write_bytes('timezone = "UTC"\nname = "夜间"'.encode(encoding))
    with pytest.raises(UserError, match=f"line {line}: this is not UTF-8"):
        load_config(tmp_path / "c.toml")


def test_a_file_past_the_limit_is_refused_unparsed(tmp_path):
    (tmp_path / "c.toml").write_text("[" * 5_000_000)
    with pytest.raises(UserError, match="at most 4 MB"):
        load_config(tmp_path / "c.toml")


def test_it_warns_of_a_secondary_that_is_never_reached_and_of_a_gap():
    config = parse_config("""
        sources = [{ name = "demo", kind = "demo" }]
        people = { a.channels = ["log"], b.channels = ["log"] }
        shifts.week = { rotation = ["a", "b"], start = 2027-01-04T09:00:00 }
        shifts.cover.overrides = [{ from = 1970-01-01, until = 1970-01-03, primary = "a", secondary = "b" }]
        rules = [{ name = "r", trigger = "error", notify = ["shift:week"], max_alerts = 2 }]
    """)
    assert config.warnings(0) == [
        '"r": the secondary of shift "week" is never reached: they join at send 3, and max_alerts is 2',
        'shift "cover" has a gap: nobody is on call from 1970-01-03 00:00',
    ]


def test_the_published_schema_is_current_and_judges_as_the_loader_does():
    assert json.loads((ROOT / "docs/config.schema.json").read_text(encoding="utf-8")) == json_schema()
    example = json.loads(
        json.dumps(tomllib.loads((ROOT / "config.example.toml").read_text(encoding="utf-8")), default=str)
    )
    jsonschema.validate(example, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"rules": [{"name": "r", "trigger": "overtime", "by": "08:00"}]}, json_schema())


@given(st.integers(0, 47), st.integers(0, 59))
def test_a_duration_reads_back_as_it_is_written(hours, minutes):
    seconds = parse_duration(f"{hours % 24}h{minutes}m")
    assert seconds == parse_duration(format_duration(seconds)) == hours % 24 * 3600 + minutes * 60
    assert parse_clock(f"{hours}:{minutes:02}") == hours * 3600 + minutes * 60


@given(st.text("0123456789:-,./*@ dhmsatun²٣", max_size=14) | st.text(max_size=8))
def test_the_parsers_give_a_value_or_a_value_error(text):
    for parse in (parse_duration, parse_clock, parse_quiet_span):
        with suppress(ValueError):
            assert parse(text) is not None
    with suppress(ValueError):
        assert parse_schedule(f"{text} * * * *").cron


values = st.sampled_from(
    [
        "1",
        "-1",
        "1.5",
        "nan",
        "true",
        '""',
        '"x"',
        '"5m"',
        "[]",
        '["x"]',
        "[1]",
        "[[]]",
        "{}",
        "{ a = 1 }",
        "[{}]",
        "08:00:00",
        "2027-01-01",
    ]
)
keys = st.sampled_from(
    [
        "rules",
        "sources",
        "channels",
        "people",
        "shifts",
        "web",
        "scans",
        "defaults",
        "name",
        "kind",
        "trigger",
        "timezone",
        "notify",
        "cycles",
        "every",
        "overrides",
        "data_dir",
    ]
)


@given(
    st.sampled_from(
        ["", "[[rules]]", RULE + 'trigger = "uncompleted_in_cycle"', "[[baselines]]", "[shifts.s]", "[channels.c]"]
    ),
    keys,
    values,
    st.booleans(),
)
def test_any_value_anywhere_gives_a_config_or_a_refusal(table, key, value, offline):
    with suppress(UserError):
        assert parse_config(f"{table}\n{key} = {value}", offline=offline).terms()
