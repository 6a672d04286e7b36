import csv
import io
from datetime import datetime
from unicodedata import normalize
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.errors import UserError
from monitor.recording import Tape, cells, read_recording
from rules.model import Attempt, Edge, InstanceKey, Node, Report, Sample, Schedule, Status

ZONE = ZoneInfo("Asia/Shanghai")
ONE = datetime(2027, 3, 1, 1, tzinfo=ZONE).timestamp()
HEADER = "node,scheduled_at,started_at,ended_at,status"
ROW = "订单,2027-03-01T01:00:00+08:00,2027-03-01T01:00:00+08:00,2027-03-01T01:10:00+08:00,succeeded"
CLEAN = [Report(InstanceKey("订单", ONE), Attempt("", None, ONE, ONE + 600, Status.SUCCEEDED))]
seeded = settings(max_examples=200)


@pytest.fixture(autouse=True, params=[1, 1000], ids=["cut at every line", "whole"])
def blocks(request, monkeypatch):
    monkeypatch.setattr("monitor.recording.files.BLOCK", request.param)


def read(folder, runs=HEADER, **others):
    for name, content in {"runs": runs, **others}.items():
        (folder / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_recording(folder, ZONE)


def reports(recording):
    return Tape(recording, "files").advance(ONE + 86400).reports


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{HEADER}\r\n{ROW}\r\n",
        f"{HEADER}\r{ROW}\r",
        f"\n\n{HEADER}\n\n,,,,\n   \n{ROW}\n\n",
        f'Runs of the night, by "node"\nExported on Monday;by Ana\n\n{HEADER}\n{ROW}',
        f"sep=;\n{HEADER}\n{ROW}\n".replace(",", ";"),
        f"{HEADER}\n{ROW}\n".replace(",", "\t"),
        f"{HEADER}\n{ROW}\n".replace(",", " ,  "),
        f"{HEADER}\n" + " , ".join(f'"{cell}"' for cell in ROW.split(",")) + " \n",
        f"{HEADER},,\n{ROW},,\n",
        f"{HEADER}\n{ROW},,\n",
        f"{HEADER}\n{HEADER}\n{ROW}\n",
        f"{HEADER.replace(',', ' | ')}\n-----+-----+---\n{ROW.replace(',', ' | ')}\n(1 row)\n",
        "STATUS,Host,Ended At,startedAt,Scheduled_At,Node\n"
        "SUCCESS,db1,2027-03-01 01:10,2027/3/1 1:00,2027-02-28 17:00:00 UTC,订单\n",
        f"{HEADER},run,queued_at,instance_type,message,map_index\n{ROW},NULL,NULL,scheduled,\\N,-1\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, content):
    assert reports(read(tmp_path, content)) == CLEAN


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("2027-03-01 01:00:00.123+08", 0.123),
        ("2027-03-01T01:00:00,5+0800", 0.5),
        ("2027-03-01 01:00:00.123456789 +08:00", 0.123456),
        ("2027-02-28t17:00z", 0),
        ("2027-03-01 1:00:07 AM", 7),
        ("2027-03-01 12:00 am", -3600),
        ("2027/3/1 1:00 PM", 12 * 3600),
        ("2027年3月1日 01:00", 0),
        ("1 Mar 2027 01:00:00", 0),
        ("March 1, 2027, 1:00 AM", 0),
        ("2027-03-01", -3600),
        (str(int(ONE)), 0),
    ],
)
def test_a_time_is_read_however_it_is_written_with_the_year_first(cell, seconds):
    assert cells.time(ZONE, cell) == pytest.approx(ONE + seconds, abs=1e-6)


def test_a_time_in_a_daylight_saving_gap_is_the_first_instant_after_it():
    zone = ZoneInfo("Europe/Berlin")
    assert cells.time(zone, "2027-03-28 02:30:00") == cells.time(zone, "2027-03-28T03:00:00+02:00")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,03/01/2027 01:00", 'scheduled_at "03/01/2027 01:00" is ambiguous'),
        ("a,46447.04", "is not a time"),
        ("a,01:00", "is not a time"),
        ("a,2027-03-01 01:00:00 CST", "is not a time"),
        ("a,2027-03-01+08:00", "is not a time"),
        ("a,2027-02-30 01:00:00", "day 30 must be in range 1..28"),
        ("a,9999-12-31 00:00:00", "is not between 1970 and 2200"),
        ("a,,2027-03-01 01:00", "scheduled_at is empty"),
        (",2027-03-01 01:00", "node is empty"),
        ("a,2027-03-01,2027-03-01 02:00,2027-03-01 01:00,failed", "ended_at is before started_at"),
        ("a,2027-03-01,2027-03-01 01:00,2027-03-01 02:00,", "does not say how it ended"),
        ("a,2027-03-01,,,suceeded", 'did you mean "succeeded"'),
        ("a,b,2027-03-01,,,failed", "it has 6 cells, and the header 5"),
        (f'"a,2027-03-01\n{ROW}', "a quote is never closed"),
        (f'"a,2027-03-01\n"b",2027-03-01\n{ROW}', "double each quote"),
        ("a" * 2000 + ",2027-03-01", "longer than 1000 characters"),
        ("a" * 1_100_000, "longer than 1,000,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_ambiguous_or_impossible_is_refused_with_the_file_the_line_and_the_cause(tmp_path, row, cause):
    with pytest.raises(UserError, match=r"runs\.csv, line 6: ") as raised:
        read(tmp_path, f'A title\n{HEADER}\n"two\nlines",2027-03-01\n\n{row}\n')
    assert cause in str(raised.value)


@pytest.mark.parametrize(("encoding", "line"), [("gbk", 2), ("utf-16", 1)])
def test_bytes_that_are_not_utf8_are_refused(tmp_path, encoding, line):
    with pytest.raises(UserError, match=f"line {line}: it is not UTF-8"):
        read(tmp_path, f"{HEADER}\n{ROW}\n".encode(encoding))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"runs": ""}, "it is empty"),
        ({"runs": HEADER.replace("ended_at", "endet_at")}, 'no column "ended_at"; is it "endet_at"'),
        ({"runs": f"{HEADER},Status"}, 'more than one column "status"'),
        ({"runs": ROW}, 'no column "node"'),
        ({"edges": "upstream,downstream,offset\na,b,2"}, "edges.csv, line 2: offset"),
        ({"edges": "upstream,downstream,lag\na,b,30"}, '"30" is not a duration'),
        ({"edges": "upstream,downstream,since,until\na,b,2027-03-02,2027-03-01"}, "until is before since"),
        ({"nodes": "node,schedule\na,61 * * * *"}, "nodes.csv, line 2: schedule"),
        ({"nodes": "node,owner\na,ana\na,ana\na,bo"}, 'line 4: the node "a" is also on an earlier line'),
        ({"nodes": "node,log_url\na,javascript:alert(1)"}, "does not start with http"),
        ({"resources": 'at,resource_group,used,capacity\n2027-03-01,etl,"1,024",2048'}, "write 1024 or 1.024"),
        ({"resources": "at,resource_group,used,capacity\n2027-03-01,etl,inf,8"}, "is not a number"),
        ({"handling": "at,action,rule\n2027-03-01,silence,nightly"}, "a silence needs an until"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cause(tmp_path, files, cause):
    with pytest.raises(UserError) as raised:
        read(tmp_path, **files)
    assert cause in str(raised.value)


def test_a_folder_that_is_no_recording_is_refused(tmp_path):
    with pytest.raises(UserError, match="No such file or directory: a recording is a folder"):
        read_recording(tmp_path / "nowhere", ZONE)
    (tmp_path / "run.csv").touch()
    with pytest.raises(UserError, match=r'there is no runs\.csv in it; did you mean "run\.csv"'):
        read_recording(tmp_path, ZONE)


def test_the_other_tables_are_read_as_a_european_spreadsheet_saves_them(tmp_path):
    recording = read(
        tmp_path,
        nodes='Node;Tags;Schedule;Priority;Kind\n订单;"core; daily";@daily;7,0;Realtime\nb;;@once\n',
        edges="Upstream;Downstream;Offset\n订单;b;-1\n",
        resources="at;resource group;used;capacity\n2027-03-01 01:00;etl;7,5;10\n",
    )
    first = Node("订单", tags=("core", "daily"), schedule=Schedule("0 0 * * *"), priority=7, kind="realtime")
    assert recording.nodes == [first, Node("b")]
    assert [dated.edge for dated in recording.edges] == [Edge("订单", "b", -1)]
    assert recording.samples == [Sample(ONE, "etl", 7.5, 10)]


def test_a_quote_in_the_middle_of_a_cell_opens_nothing(tmp_path):
    rows = f'{HEADER},message\n{ROW},a 5" disk\nb,2027-03-02,,,failed,"say ""no"" \nagain" \n'
    assert [each.attempt.message for each in reports(read(tmp_path, rows))] == ['a 5" disk', 'say "no" \nagain']


def test_a_title_that_begins_with_a_heading_is_not_taken_for_the_header(tmp_path):
    assert read(tmp_path, nodes="Node, and who owns it\nnode,owner\na,ana\n").nodes == [Node("a", owner="ana")]


@pytest.mark.parametrize(
    "content",
    [
        "```csv\nnode,owner\na,ana\n```\n",
        "| node | owner |\n|---|---|\n| a | ana |\n",
        "| node | owner |\n| :--- | ---: |\n| a | ana |\n",
        "node,owner\n----,-----\na,ana\n\n(1 rows affected)\n",
        "+---+---+\n| node | owner |\n+---+---+\n| a | ana |\n+---+---+\n1 row in set (0.00 sec)\n",
        "\ufeffnode,owner\n\ufeffnode,owner\na,ana\n",
        '\ufeff"node","owner"\n\ufeff"node","owner"\na,ana\n',
    ],
)
def test_what_a_tool_puts_around_a_table_is_no_node(tmp_path, content):
    assert read(tmp_path, nodes=content).nodes == [Node("a", owner="ana")]


@pytest.mark.parametrize("word", ["Total", "Grand total:", "合计"])
def test_a_row_of_totals_is_skipped_with_a_warning(tmp_path, word):
    recording = read(tmp_path, nodes=f"node,owner\na,ana\nb\n{word},2\n", edges=f"upstream,downstream\na,b\n{word},1\n")
    assert ([node.name for node in recording.nodes], len(recording.edges)) == (["a", "b"], 1)
    assert [f'skipped the row "{word}"' in warning for warning in recording.warnings] == [True, True]


def test_a_task_may_be_named_total(tmp_path):
    nodes, edges = "node,schedule\ntotal\nsum,@daily\ncount\n-a\n", "upstream,downstream\ncount,total\n"
    recording = read(tmp_path, f"{HEADER}\ntotal,2027-03-01\n", nodes=nodes, edges=edges)
    assert ([node.name for node in recording.nodes], recording.warnings) == (["total", "sum", "count", "-a"], [])


@pytest.mark.parametrize("state", ["scheduled", "queued", "up_for_reschedule"])
def test_a_task_that_waits_for_its_next_try_with_the_times_of_its_last_has_not_started(tmp_path, state):
    recording = read(tmp_path, f"{HEADER}\n{ROW.replace('succeeded', state)}\n")
    assert reports(recording) == [Report(InstanceKey("订单", ONE))]


def test_both_ways_of_writing_an_accent_name_one_node(tmp_path):
    assert read(tmp_path, edges="upstream,downstream\ncafe\u0301,caf\xe9\n").nodes == [Node("café")]


def test_airflows_states_are_understood(tmp_path):
    states = ["up_for_retry", "upstream_failed", "FAILED"]
    rows = [f"{state},2027-03-01,2027-03-01 01:00,2027-03-01 01:00,{state}" for state in states]
    told = {report.key.node: report.attempt for report in reports(read(tmp_path, "\n".join([HEADER, *rows])))}
    assert [told[state] and told[state].outcome for state in states] == [Status.RETRYING, None, Status.FAILED]


def test_what_is_left_out_is_warned_of(tmp_path):
    recording = read(tmp_path, f"{HEADER}\n{ROW}\n", nodes="node,shedule\nother,@daily\n")
    assert reports(recording) == []
    assert 'the column "shedule" is ignored; did you mean "schedule"?' in recording.warnings[0]
    assert "skipped 1 of its rows" in recording.warnings[1]


@seeded
@given(st.text() | st.text("'=+-@ NUL\\"))
def test_any_text_survives_being_guarded_and_is_no_formula(text):
    assert cells.trimmed(cells.guarded(text)) == normalize("NFC", text.strip())
    assert not cells.guarded(text).startswith(tuple("=+-@\t\r"))


@seeded
@given(st.text() | st.text("0123456789-/:.,+ TZ") | st.from_regex(cells._YEAR_FIRST, fullmatch=True))
def test_any_cell_is_read_or_refused(cell):
    for parse in (lambda cell: cells.time(ZONE, cell), cells.amount, cells.priority):
        try:
            assert abs(parse(cell)) < float("inf")
        except ValueError as error:
            assert str(error).startswith(('"', "is empty"))


@seeded
@given(
    st.lists(st.text("ab ,;\t|\"\r\n'=订"), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_message_is_read_back_in_any_dialect(tmp_path_factory, messages, delimiter, quoting):
    file = io.StringIO()
    rows = [[f"n{number}", "2027-03-01", "", "", "failed", cells.guarded(text)] for number, text in enumerate(messages)]
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([[*HEADER.split(","), "message"], *rows])
    told = reports(read(tmp_path_factory.getbasetemp(), file.getvalue()))
    assert [report.attempt.message for report in told] == [text.strip() for text in messages]


@seeded
@given(
    st.integers(0, 250), st.integers(0, 9), st.binary(max_size=4) | st.text('",;\r\n\0 -9', max_size=4).map(str.encode)
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, position, length, noise):
    clean = f"{HEADER}\n{ROW}\n{ROW}\n".encode()
    try:
        assert reports(read(tmp_path_factory.getbasetemp(), clean[:position] + noise + clean[position + length :]))
    except UserError as error:
        assert "runs.csv, line " in str(error)
