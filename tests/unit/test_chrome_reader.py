import bz2
import gzip
import json
import lzma

import pytest

from pprof_run.folding.inputs import read_traces
from pprof_run.model.errors import UnreadableTrace
from support.commands import by_name
from support.made_up import kernel, launch, op, scope, summary_of

EVENTS = [scope("étape 中", 0, 20), op("aten::add", 1, 10), launch(2, 3, 1), kernel("add", 5, 9, 1)]
TEXT = json.dumps({"traceEvents": EVENTS}, ensure_ascii=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json.gz", gzip.compress(TEXT.encode())),
        ("t.json.bz2", bz2.compress(TEXT.encode())),
        ("t.json.xz", lzma.compress(TEXT.encode())),
        ("gzip-without-suffix.json", gzip.compress(TEXT.encode())),
        ("unpacked-by-a-browser.json.gz", TEXT.encode()),
        ("bom.json", TEXT.encode("utf-8-sig")),
        ("crlf.json", json.dumps({"traceEvents": EVENTS}, indent=2).replace("\n", "\r\n").encode()),
        ("list.json", json.dumps(EVENTS).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_gives_the_same_summary_however_it_was_saved(tmp_path, trace_of, name, content):
    (tmp_path / name).write_bytes(content)
    assert summary_of(tmp_path / name) == summary_of(trace_of(*EVENTS))


@pytest.mark.parametrize(
    ("ts", "base", "start_ns"),
    [
        ("4203669604595.407", 1735632360000000000, 1735632360000000000 + 4203669604595407),
        ("1707417525509335", 0, 1707417525509335000),
        ("1712195495519689.047", 0, 1712195495519689047),
    ],
)
def test_times_are_exact(tmp_path, ts, base, start_ns):
    event = f'{{"ph":"X","cat":"cpu_op","name":"a","pid":1,"tid":1,"ts":{ts},"dur":0.007}}'
    (tmp_path / "t.json").write_text(f'{{"traceEvents":[{event}],"baseTimeNanoseconds":{base}}}')
    events = read_traces([tmp_path / "t.json"]).events
    assert (events.start[0], events.end[0]) == (start_ns, start_ns + 7)


def test_a_process_and_a_device_may_share_a_number(summarize):
    """As in a container, where Python is process 1."""
    summary = summarize(op("a", 0, 9, pid=1), launch(1, 2, 5, pid=1), kernel("k", 3, 7, 5, device=1))
    assert [row["pid"] for row in summary["processes"]] == [1]
    assert [(row["device"], row["busy_ns"]) for row in summary["devices"]] == [(1, 4000)]


def test_files_with_the_same_ids_stay_apart(trace_of):
    first = trace_of(op("a", 0, 9), launch(1, 2, 1), kernel("k", 3, 7, 1), name="0.json")
    second = trace_of(op("b", 0, 9), launch(1, 2, 1), kernel("k", 3, 4, 1), name="1.json")
    summary = summary_of(first, second)
    assert {name: row["device_self_ns"] for name, row in by_name(summary["ops"]).items()} == {
        "a": 4000,
        "b": 1000,
    }
    assert [(row["pid"], row["rank"]) for row in summary["processes"]] == [(100, 0), (100, 1)]
    assert "name no ranks" in summary["notices"][0]


def test_a_folder_gives_its_traces_and_names_what_it_skipped(tmp_path, trace_of):
    trace_of(op("a", 0, 9))
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    (tmp_path / "notes.txt").write_text("hello")
    summary = summary_of(tmp_path)
    assert summary["ops"][0]["calls"] == 1
    assert ["config.json" in notice for notice in summary["notices"]] == [True]


def test_whatever_is_left_out_is_said(summarize):
    counter = {"ph": "C", "name": "load", "pid": 1, "ts": 0, "args": {"value": 1}}
    loose = {"ph": "s", "cat": "fwdbwd", "name": "fwdbwd", "id": 1, "pid": 100, "tid": 100, "ts": 0}
    summary = summarize(op("a", 0, 9), op("b", 5, 4), counter, loose)
    assert [row["name"] for row in summary["ops"]] == ["a"]
    for words in ("1 event of type 'C'", "1 event with a negative duration", "1 flow arrow"):
        assert words in " ".join(summary["notices"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"import torch\n", "not JSON"),
        (b"\x80\x04\x95 a pickle", "not JSON"),
        (b'{"lr": 0.1}', "no list of traceEvents"),
        (b"[1, 2]", "not of events"),
        (b'{"traceEvents": 5}', "no list of traceEvents"),
        (b'{"traceEvents": [{"ph": "X", "ts"', "before its first whole event"),
        (b'{"traceEvents": [], "pprof_run": {"version": 99}}', "later pprof-run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(UnreadableTrace, match=f"bad.json.*{cause}"):
        read_traces([tmp_path / "bad.json"])
