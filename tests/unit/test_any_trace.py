"""Traces as people really have them: in any layout, invalid, cut short, or with absurd values."""

import codecs
import gzip
import json

import numpy as np
import pytest

from pprof_run.model.arguments import Arguments
from pprof_run.model.errors import UnreadableTrace
from pprof_run.readers.chrome import file as chrome_file
from pprof_run.readers.chrome import workers as chrome_workers
from pprof_run.readers.chrome.reader import read_chrome
from support import made_up
from support.made_up import kernel, launch, op, scope

# The arguments look like the end of one event and the start of the next.
DECOY = {"list": [{"name": "a"}, {"ph": "X", "name": "b"}], "text": '},{"ph": "X"}], "traceEvents": ['}
EVENTS = [
    each
    for at in range(300)
    for each in (
        scope("步", 100 * at, 100 * at + 90, **DECOY),
        op("aten::mm", 100 * at + 1, 100 * at + 50),
        launch(100 * at + 2, 100 * at + 5, at),
        kernel("gemm", 100 * at + 9, 100 * at + 40, at),
    )
]
DOCUMENT = {"before": {"traceEvents": [1]}, "traceEvents": EVENTS, "deviceProperties": [{"id": 0}, {"id": 1}]}
LAYOUTS = {
    "pretty": lambda: json.dumps(DOCUMENT, indent=4).encode(),
    "one line": lambda: json.dumps(DOCUMENT, separators=(",", ":"), ensure_ascii=False).encode(),
    "sorted keys": lambda: json.dumps(DOCUMENT, sort_keys=True).encode(),
    "bare list": lambda: json.dumps(EVENTS).encode(),
    "marked, with CRLF": lambda: (
        codecs.BOM_UTF8 + json.dumps(DOCUMENT, indent=1).replace("\n", "\r\n").encode()
    ),
    "gzip under another name": lambda: gzip.compress(json.dumps(DOCUMENT).encode()),
}


@pytest.fixture
def summary_of(tmp_path):
    def summarize(content):
        (path := tmp_path / "given.json").write_bytes(content)
        return made_up.summary_of(path)

    return summarize


@pytest.mark.parametrize("block_bytes", [700, 1 << 20])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_any_size_of_block(summary_of, summarize, monkeypatch, layout, block_bytes):
    expected = summarize(*EVENTS)
    monkeypatch.setattr(chrome_file, "BLOCK_BYTES", block_bytes)
    assert summary_of(LAYOUTS[layout]()) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_read_what_one_process_reads(trace_of, monkeypatch):
    path = trace_of(*EVENTS)
    alone = read_chrome(path)
    monkeypatch.setattr(chrome_file, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(chrome_workers, "_SLOT_BYTES", 3100)
    together = read_chrome(path, jobs=2)
    rows = np.arange(len(EVENTS))
    assert Arguments(together).texts(rows).tolist() == Arguments(alone).texts(rows).tolist()
    assert (together.events.start == alone.events.start).all() and len(alone.events) == len(EVENTS)


def test_standard_input(shell, summarize):
    packed = gzip.compress(json.dumps(DOCUMENT).encode())
    done = shell.run("pprof-summary", "--format=json", "-", input=packed, encoding=None)
    assert json.loads(done.stdout) == summarize(*EVENTS), done.stderr


def as_torch_writes(*events):
    template = (
        b'\n  {\n    "ph": "X", "cat": "cpu_op", "name": "%b", "pid": 1, "tid": 1,\n'
        b'    "ts": %d, "dur": 5,\n    "args": {\n      %b\n    }\n  }'
    )
    listed = b",".join(template % (name, 10 * at, arguments) for at, (name, arguments) in enumerate(events))
    return (
        b'{"traceEvents": [%b\n],\n"traceName": "C:\\Users\\x.json",\n"baseTimeNanoseconds": 1000 }' % listed
    )


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "arguments", "read_as", "said"),
    [
        (b'a"b', b"", 'a"b', "Escaped"),
        (b"a\\d\\", b"", "a\\d\\", "Escaped"),
        (b"a\n\x1bb", b"", "a\n\x1bb", "Escaped"),
        (b'[{"id": 1}, {"id": 2}, {"ts": 3}]', b"", '[{"id": 1}, {"id": 2}, {"ts": 3}]', "Escaped"),
        (b'{"op": "mm", "args": [1]}', b"", '{"op": "mm", "args": [1]}', "Escaped"),
        (b'a"}]', b"", 'a"}]', "Escaped"),
        (b"a\xffb", b"", "a\ufffdb", "not text"),
        (b"x", b'"k": [inf, -inf, nan, NaN], "s": "nan"', "x", "inf or nan"),
        (b"x", b'"k": "a"b", "n": 3', "x", "whole numbers"),
    ],
)
def test_what_torch_writes_that_is_not_json(summary_of, position, name, arguments, read_as, said):
    events = [(b"fine", b'"n": 1')] * 2
    events.insert(position, (name, arguments))
    summary = summary_of(as_torch_writes(*events))
    assert {row["name"]: row["calls"] for row in summary["ops"]} == {"fine": 2, read_as: 1}
    assert said in "".join(summary["notices"]) and "cut short" not in "".join(summary["notices"])


def test_a_name_that_is_json_survives_any_cut_between_blocks(summary_of, monkeypatch):
    name = json.dumps([{"id": at} for at in range(9)])
    monkeypatch.setattr(chrome_file, "BLOCK_BYTES", 150)
    summary = summary_of(as_torch_writes(*[(name.encode(), b""), (b"fine", b"")] * 40))
    assert {row["name"]: row["calls"] for row in summary["ops"]} == {"fine": 40, name: 40}


@pytest.mark.parametrize("keys", [("tts", "ph", "name", "args"), ("ph", "args", "name")])
def test_repairs_in_other_orders_of_keys(summary_of, keys):
    events = [{"tts": 1, **op("a|b", at, at + 1, k="inf")} for at in range(50)]
    ordered = [{key: each[key] for key in (*keys[:-1], "cat", "ts", "dur", keys[-1])} for each in events]
    summary = summary_of(json.dumps(ordered).replace("|", '"').replace('"inf"', "inf").encode())
    assert [(row["name"], row["calls"]) for row in summary["ops"]] == [('a"b', 50)]


def test_garbled_metadata_costs_neither_the_events_nor_the_rank(summary_of):
    garbled = b'{"distributedInfo": {"rank": 3}, "note": "in /"[0, 1)/"", "lora": {"rank": 8}, '
    summary = summary_of(garbled + as_torch_writes((b"fine", b""))[1:])
    assert (summary["ops"][0]["calls"], summary["processes"][0]["rank"]) == (1, 3)
    assert "metadata is lost" in "".join(summary["notices"])


def test_the_second_of_two_joined_traces_is_said_to_be_unread(summary_of):
    summary = summary_of(as_torch_writes(*[(b"fine", b"")] * 3) * 2)
    assert "Left out 3 events after the end" in "".join(summary["notices"])


def test_a_folder_with_copies_empty_lists_and_subfolders(trace_of, tmp_path, shell):
    path = trace_of(*EVENTS)
    (tmp_path / "trace.json.gz").write_bytes(gzip.compress(path.read_bytes()))
    (tmp_path / "errors.json").write_text("[]")
    (tmp_path / "older").mkdir()
    trace_of(*EVENTS, name="older/trace.json")
    for summary in (made_up.summary_of(tmp_path), shell.summarize(".")):
        assert summary["ops"] == made_up.summary_of(path)["ops"]
        assert all(name in "".join(summary["notices"]) for name in ("trace.json.gz", "errors.json", "older"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_cut_short_gives_its_whole_events(summary_of, pack):
    summary = summary_of(pack(json.dumps(DOCUMENT).encode())[:-1500])
    assert 100 < summary["ops"][0]["calls"] < 300 and "cut short" in "".join(summary["notices"])


def test_begin_and_end_pairs(summarize):
    def edge(phase, time, name="", tid=1):
        return {"ph": phase, "cat": "cpu_op", "name": name, "ts": time, "pid": 1, "tid": tid}

    edges = [
        edge("E", 0),
        edge("B", 10, "outer"),
        edge("B", 15, "open", tid=2),
        edge("B", 20, "inner"),
        edge("E", 30),
    ]
    summary = summarize(*edges, edge("B", 30, "inner"), edge("E", 35), edge("E", 50))
    times = {row["name"]: (row["calls"], row["self_ns"]) for row in summary["ops"]}
    assert times == {"outer": (1, 25_000), "inner": (2, 15_000), "open": (1, 35_000)}
    assert len(summary["notices"]) == 2


def test_whole_numbers_that_a_tool_wrote_back_as_floats(summary_of):
    text = json.dumps(
        {**DOCUMENT, "baseTimeNanoseconds": 1_735_632_360 * 10**9, "distributedInfo": {"rank": 3}}
    )
    assert summary_of(json.dumps(json.loads(text, parse_int=float)).encode()) == summary_of(text.encode())


def test_an_event_with_no_duration_is_counted_and_said(summarize):
    unfinished = {key: value for key, value in op("aten::add", 20, 30).items() if key != "dur"}
    summary = summarize(op("aten::add", 0, 10), unfinished)
    assert (summary["ops"][0]["calls"], summary["ops"][0]["total_ns"]) == (2, 10_000)
    assert "1 event with no duration" in "".join(summary["notices"])


def test_named_pairs_may_cross(summarize):
    edges = [("B", "a", 0), ("B", "b", 10), ("E", "a", 20), ("E", "b", 50)]
    summary = summarize(*({"ph": ph, "cat": "cpu_op", "name": name, "ts": ts} for ph, name, ts in edges))
    assert {row["name"]: row["total_ns"] for row in summary["ops"]} == {"a": 20_000, "b": 40_000}


def test_a_trace_may_really_begin_at_zero(summarize):
    summary = summarize(kernel("k", 0, 5000, 1), kernel("k", 5000, 10_000, 2))
    assert summary["devices"][0]["busy_ns"] == 10_000_000


@pytest.mark.parametrize("origin", [50_000, 1_700_000_000_000_000])
def test_absurd_values_are_set_aside_and_counted(summarize, origin):
    good = [
        each
        for at in range(1, 121)
        for each in (
            launch(origin + 10 * at, origin + 10 * at + 1, at),
            kernel("good", origin + 10 * at + 2, origin + 10 * at + 7, at),
        )
    ]
    huge_id = [launch(origin, origin + 1, 2**64 - 1), kernel("good", origin + 2, origin + 7, 2**64 - 1)]
    absurd = [
        kernel("at zero", 0, 5, 500),
        kernel("backwards", origin + 9, origin + 8, 501),
        kernel("endless", origin + 8, origin + 1100, 502),
        kernel("never", 1e300, 1e300, 503),
        {**op("no fields", origin, origin + 1), "args": None, "cat": None},
    ]
    summary = summarize(*good, *huge_id, *absurd, 7)
    assert summary["kernels"] == [{"name": "good", "calls": 121, "total_ns": 605_000}]
    assert summary["devices"][0]["span_ns"] == 1_205_000
    assert sum(" 1 event" in notice or " 1 device event" in notice for notice in summary["notices"]) == 6


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (lambda: b"[" * 10**6, "levels deep"),
        (lambda: b"[" * 300 + b"]" * 300, "levels deep"),
        (lambda: b'"' + b"x" * (70 << 20), "64.0 MiB"),
    ],
)
def test_the_limits(tmp_path, lean, value, words):
    (path := tmp_path / "huge.json").write_bytes(
        b'[{"ph":"X","cat":"cpu_op","args":{"Input Dims":%b}}]' % value()
    )
    with pytest.raises(UnreadableTrace, match=words):
        read_chrome(path, lean)
