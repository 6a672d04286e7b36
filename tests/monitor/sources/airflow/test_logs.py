import json

from hypothesis import given
from hypothesis import strategies as st

from monitor.sources.airflow.logs import TAIL_LENGTH, json_records, tail_of, text_records

CHAINED = """Task failed with exception
Traceback (most recent call last):
  File "timeout.py", line 3, in fetch
    rows["id"]
KeyError: 'id'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "dag.py", line 9, in execute
ValueError: bad row
LINE 1: 订单"""
EXPECTED = "loading\nKeyError: 'id'\nValueError: bad row\nLINE 1: 订单"


def text_log(*records):
    return "".join(f"[2027-01-02T13:44:33.461+0000] {{x.py:1}} {level} - {text}\n" for level, text in records)


def test_airflow_2s_log_ends_with_the_exception_and_leaves_out_its_own_chatter():
    log = "host\n INFO - ::group::Log message source details\n*** Found local files\n" + text_log(
        ("INFO", "::group::Pre task execution logs"),
        ("INFO", "Exporting env vars: AIRFLOW_CTX_DAG_ID='timeout'"),
        ("INFO", "::endgroup::"),
        ("INFO", "loading"),
        ("ERROR", CHAINED),
        ("INFO", "::group::Post task execution logs"),
        ("ERROR", "Error in callback\nTraceback (most recent call last):\n  File\nOSError: no mail"),
        ("INFO", "Task exited with return code 1"),
    )
    assert tail_of(text_records(log)) == (EXPECTED, True)


def test_airflow_3s_log_ends_with_the_exception_though_output_is_logged_after_it():
    chain = [
        {"exc_type": "ValueError", "exc_value": "bad row\nLINE 1: 订单"},
        {"exc_type": "KeyError", "exc_value": "'id'"},
    ]
    entries = [
        {"event": "::group::Pre Execute"},
        {"event": "Filling up the DagBag"},
        {"event": "::endgroup::"},
        {"event": "Task failed with exception", "level": "error", "error_detail": chain},
        {"event": "::group::Post Execute"},
        {"event": "loading"},
        [],
    ]
    log = 'of a line that was cut"}\n' + "\n".join(map(json.dumps, entries))
    assert tail_of(json_records(log)) == (EXPECTED, True)


def test_a_long_log_keeps_its_end_and_a_long_exception_its_name():
    traceback = f"Task failed\nTraceback (most recent call last):\n  File\nSqlError: {'x' * 9000} at line 9"
    tail = tail_of(text_records(text_log(*[("INFO", f"row {n}") for n in range(5000)], ("ERROR", traceback)))).text
    assert len(tail) == TAIL_LENGTH
    assert "row 4999\nSqlError: x" in tail and tail.endswith("at line 9")


def test_a_log_in_a_format_of_its_own_is_kept_as_it_is():
    assert tail_of(text_records("12:00 killed\n")) == ("12:00 killed", False)


PIECES = [
    *(
        "\n",
        " ",
        "{",
        "}",
        "[]",
        "null",
        "::group::Pre ",
        "::endgroup::",
        "x" * 3000,
        CHAINED,
        "Traceback (most recent call last):\n",
    ),
    *(text_log(("ERROR", "")), '{"event": 1, "error_detail": [1]}', '{"event": null, "error_detail": "a"}', "[" * 5000),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=12).map("".join))
def test_any_log_gives_a_short_tail(log):
    for records in (text_records, json_records):
        assert len(tail_of(records(log)).text) <= TAIL_LENGTH
