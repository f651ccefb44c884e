"""Side tables: what is lifted into them, what carries them, and how they are written."""

import io
import json
import shutil

import numpy as np
import pytest

from pprof_run.exporters.notebook import Profile
from pprof_run.exporters.registry import find_exporter
from pprof_run.exporters.report import Report
from pprof_run.exporters.view import View
from pprof_run.model.columns import Coded
from pprof_run.model.kinds import Kind
from pprof_run.model.run import Lane, Process, Run
from pprof_run.model.side import Side
from pprof_run.model.sides import Collective, Launch, Sides
from pprof_run.model.trace import Events, Trace
from pprof_run.readers.chrome.reader import read_chrome
from support import made_up
from support.commands import ROOT
from support.made_up import call, copy, event, kernel, launch, op, sync

UNKNOWN = {"mine": {"correlation": 5, "list": [1.5, None, "a b"]}, "100%": 2**70}
EVENTS = [
    op("aten::cat", 0, 50, **{"Input Dims": [[[2], [3]], []], "Input type": ["TensorList", ""]}, **UNKNOWN),
    op("run", 60, 70, **{"Backend": "npu", "Debug handle": 0}),
    launch(1, 2, 1),
    kernel(
        "nccl", 5, 9, 1, grid=[8, 1, 1], context=1, **{"Group size": 2, "graph node id": 2**33}, **UNKNOWN
    ),
    call("cudaMemcpy", 10, 20, 2, **{"Source line": "a.py:3", "Op chain": ["aten::to"]}),
    copy("DtoH", 11, 19, 2, bytes=64),
    *sync("Event Sync", 30, 40, 4, on_stream=7, record=3),
    *sync("Event Sync", 41, 45, 5, on_stream=-1, record=-1),
    {**event("cpu_instant_event", "[memory]", 3, 3, Bytes=-8, Addr=64, **{"Device Id": -1}), "ph": "i"},
]


def arguments_in(text):
    events = [each for each in json.loads(text)["traceEvents"] if each["ph"] in "Xi"]
    return [
        each.get("args")
        for each in sorted(events, key=lambda each: (each["ts"], each["cat"]))
        if each["cat"] != "critical_path"
    ]


def test_every_argument_survives_an_export(trace_of):
    path = trace_of(*EVENTS)
    assert arguments_in(made_up.export("chrome", path)) == arguments_in(path.read_text())


def test_a_merge_shifts_correlations_and_nothing_else(tmp_path):
    paths = [made_up.save(tmp_path / f"{rank}.json", EVENTS) for rank in range(2)]
    written = arguments_in(made_up.export("chrome", *paths))
    records = [
        (each["correlation"], each["wait_on_cuda_event_record_corr_id"])
        for each in written
        if "wait_on_stream" in each
    ]
    assert sorted(records) == [(4, 3), (5, -1), (9, 8), (10, -1)]
    assert [each["mine"] for each in written if "mine" in each] == [UNKNOWN["mine"]] * 4


@pytest.mark.parametrize("count", [3, 1000])
def test_columns_are_written_under_torchs_names(count):
    rows = np.arange(count)
    events = Events.of(
        count,
        start=rows * 9,
        end=rows * 9 + 5,
        lane=0,
        kind=Kind.KERNEL,
        name=0,
        category=1,
        correlation=rows,
    )
    grid = np.stack([rows % 2 + 1, rows * 0 + 2**32, rows * 0 + 1], axis=1)
    sides = Sides(
        launches=Side.of_columns(Launch, rows[::-1], grid=grid[::-1], registers=rows * 0 + 32),
        collectives=Side.of_columns(Collective, rows[:1], name=Coded(rows[:1], ["allreduce"])),
        graph_nodes=Side.of(rows[1:], rows[1:] * 3),
    )
    assert len(sides.launches.records) == 2
    run = Run(devices_collected=True)
    trace = Trace(events, ["gemm", "kernel"], [Lane(9, 7)], [Process(9, device=2)], run, sides=sides)
    expected = [
        {
            "device": 2,
            "stream": 7,
            "correlation": at,
            "grid": [at % 2 + 1, 2**32, 1],
            "registers per thread": 32,
        }
        | ({"graph node id": 3 * at} if at else {"Collective name": "allreduce"})
        for at in range(count)
    ]
    find_exporter("chrome").write(Report(trace, View()), file := io.BytesIO())
    assert arguments_in(file.getvalue()) == expected
    assert list(map(json.loads, Profile(trace, View()).events["args"])) == expected

    kept = trace.take(rows[2:3]).compacted().sides
    assert kept.launches.records == [Launch(grid=(1, 2**32, 1), registers=32)]
    assert (kept.graph_nodes.at(rows[:1]).tolist(), len(kept.collectives)) == ([6], 0)


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("wrong", [5.5, {"a": 1}, [[[[1]]]], 2**64, True])
def test_an_argument_of_an_unexpected_type_is_set_aside(trace_of, lean, wrong):
    shapes = {"Input Dims": [[2.0, 128.0]], "Input type": wrong}
    path = trace_of(
        op("aten::mm", 0, 9, **shapes),
        copy("HtoD", 1, 2, 1, bytes=wrong),
        copy("HtoD", 3, 4, 2, bytes=8.0),
        launch(5, 6, wrong),
    )
    trace = read_chrome(path, lean)
    assert trace.run.notices == [
        "Set aside the values of an unexpected type that events have for "
        '"Input type", "bytes" and "correlation".'
    ]
    assert trace.sides.copied_bytes.at(trace.events.rows_of(Kind.COPY)).tolist() == [-1, 8]
    assert [(row["shapes"], row["types"]) for row in made_up.summary_of(path)["shapes"]] == [
        ("[[2, 128]]", "")
    ]
    assert arguments_in(made_up.export("chrome", path))[0] == shapes


def test_a_version_1_checkpoint_keeps_every_argument(tmp_path):
    stored = ROOT / "tests" / "stored" / "version-1-device"
    shutil.unpack_archive(stored / "spool.tar.xz", tmp_path, filter="data")
    expected = arguments_in((stored / "trace.json").read_text())
    assert {"Source line", "wait_on_stream", "Input Dims", "Addr"} < {
        key for each in expected for key in each or ()
    }
    assert arguments_in(made_up.export("chrome", tmp_path)) == expected
