import csv
import io
import json
import re

import pytest
from rich.cells import cell_len

from pprof_run.exporters.terminal.short_names import short_kernel_name, shorten_apart
from support.made_up import export, op, scope, summary_of

AWKWARD = [
    'a"b',
    "back\\slash",
    "two\nlines",
    "[bold]x[/bold]",
    "\x1b[31mred",
    "训练",
    "=1+1",
    ":smile:",
    "100%s",
]


def awkward_trace(trace_of):
    return trace_of(*(scope(name, 10 * at, 10 * at + 5) for at, name in enumerate(AWKWARD)))


def test_names_are_text_in_the_table(trace_of):
    table = export("table", awkward_trace(trace_of), by="scope")
    for shown in (
        'a"b',
        "back\\slash",
        "two\\nlines",
        "[bold]x[/bold]",
        "\\x1b[31mred",
        "训练",
        "=1+1",
        ":smile:",
    ):
        assert shown in table
    assert "\x1b" not in table
    assert {cell_len(line) for line in table.partition("Scopes")[2].splitlines()[1:]} == {80}


def test_names_are_text_in_the_csv(trace_of):
    rows = csv.DictReader(io.StringIO(export("csv", awkward_trace(trace_of), by="scope")))
    changed = {"=1+1": "'=1+1", "\x1b[31mred": "\\x1b[31mred"}
    assert {row["name"] for row in rows} == {changed.get(name, name) for name in AWKWARD}


def test_names_are_exact_in_the_trace(trace_of):
    events = json.loads(export("chrome", awkward_trace(trace_of)))["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == AWKWARD


def test_the_csv_has_the_jsons_columns_and_leaves_uncollected_cells_empty(trace_of):
    assert export("csv", trace_of(op("a", 0, 2))).splitlines() == [
        "name,calls,total_ns,self_ns,device_total_ns,device_self_ns,backend",
        "a,1,2000,2000,,,",
    ]


def test_rows_can_be_chosen_and_only_the_table_is_cut_short(trace_of):
    path = trace_of(*(op(f"op{at}", 100 * at, 100 * at + at) for at in range(40)), op("op3", 9000, 9001))
    assert len(export("csv", path).splitlines()) == 41
    assert "Ops (12 of 40)" in export("table", path)
    chosen = summary_of(path, sort="calls", top=2, filter=re.compile("3$"))["ops"]
    assert [row["name"] for row in chosen] == ["op3", "op33"]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<c10::Half>, "
            "std::array<char*, 1ul> >(int, at::native::FillFunctor<c10::Half>, std::array<char*, 1ul>)",
            "vectorized_elementwise_kernel<FillFunctor>",
        ),
        (
            "std::enable_if<(((8)>(0)))&&vllm::_typeConvert<c10::BFloat16>::exists, void>::type "
            "vllm::fused_add_rms_norm_kernel<c10::BFloat16, 8>(c10::BFloat16*, long, float)",
            "fused_add_rms_norm_kernel<BFloat16, 8>",
        ),
        (
            "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*, unsigned long)",
            "ncclKernel_AllReduce_RING_LL_Sum_float",
        ),
        (
            "_ZN7cutlass6device14gemm_universalINS_4half_tELi128ELi64ELi32EEEvT_",
            "cutlass::device::gemm_universal",
        ),
    ],
)
def test_a_long_kernel_name_stays_recognisable(name, short):
    assert short_kernel_name(name, 50) == short


def test_names_that_differ_only_in_the_middle_stay_apart():
    names = [
        f"Cijk_Alik_Bljk_BBS_BH_Bias_UserArgs_MT{tile}_{'SN_LDSB1_' * 9}WG64" for tile in ("256x128", "64x16")
    ]
    first, second = shorten_apart(names, short_kernel_name, 50)
    assert first.startswith("Cijk_Alik") and "MT256x128" in first and "MT64x16" in second
    assert max(len(first), len(second)) <= 50
