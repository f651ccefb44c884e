"""What our CUPTI client takes for granted, against NVIDIA's own headers and library in torch's wheels.

CUPTI_HEADERS may name the `include` folders of other releases, with colons between.
"""

import ctypes
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from pprof_run.collectors.build import compiler, numbers

pytestmark = pytest.mark.gpu

SITE = Path(sysconfig.get_path("purelib"))
OWN = [path.parent for path in SITE.glob("nvidia/*/include/cupti_activity.h")]
HEADERS = [*OWN, *map(Path, filter(None, os.environ.get("CUPTI_HEADERS", "").split(":")))]
ON_A_STREAM = "start correlation=correlationId device=deviceId context=contextId stream=streamId"
WORK = f"{ON_A_STREAM} graph_node=graphNodeId graph=graphId"
# Our kind: CUPTI's, its structure, and our field for each of its own.
RECORDS = {
    "Kernel": ("CONCURRENT_KERNEL", "Kernel", WORK),
    "Copy": ("MEMCPY", "Memcpy", f"{WORK} bytes variant=copyKind"),
    "PeerCopy": ("MEMCPY2", "MemcpyPtoP", f"{WORK} bytes variant=copyKind"),
    "Memset": ("MEMSET", "Memset", f"{WORK} bytes variant=flags"),
    "RuntimeCall": ("RUNTIME", "API", "start correlation=correlationId variant=cbid"),
    "DriverCall": ("DRIVER", "API", "start correlation=correlationId variant=cbid"),
    "Sync": (
        *("SYNCHRONIZATION", "Synchronization"),
        "start correlation=correlationId context=contextId stream=streamId event=cudaEventId variant=type",
    ),
    "EventRecord": (
        *("CUDA_EVENT", "CudaEvent"),
        "correlation=correlationId context=contextId stream=streamId event=eventId",
    ),
    "Context": ("CONTEXT", "Context", "device=deviceId context=contextId"),
    "Overhead": ("OVERHEAD", "Overhead", "start variant=overheadKind"),
}
OTHERS = {
    "Kernel": {"gridX": "kGrid", "blockX": "kBlock", "name": "kName", "registersPerThread": "6"}
    | {"staticSharedMemory": "kSharedMemory", "dynamicSharedMemory": "kSharedMemory + 4", "end": "24"},
    "Copy": {"srcKind": "5", "dstKind": "6"},
    "Memset": {"memoryKind": "50"},
    "RuntimeCall": {"threadId": "kThread", "end": "16"},
}


@pytest.mark.parametrize("folder", HEADERS, ids=lambda folder: "-".join(folder.parts[-4:-1]))
def test_every_field_is_where_the_header_has_it(folder, tmp_path):
    text = (folder / "cupti_activity.h").read_text()
    claims = ["is_checked(CUPTI_API_VERSION)", "kForced == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED"]
    claims += ["CUPTI_CB_DOMAIN_DRIVER_API == 1 && CUPTI_CB_DOMAIN_RUNTIME_API == 2"]
    claims += ["kNoMoreRecords == CUPTI_ERROR_MAX_LIMIT_REACHED"]
    if "ATTR_PER_THREAD_ACTIVITY_BUFFER" in text:
        claims.append("kPerThreadBuffers == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER")
    for ours, (kind, structure, fields) in RECORDS.items():
        newest = max(
            re.findall(rf"}} CUpti_Activity{structure}(\d*);", text), key=lambda digits: int(digits or 0)
        )
        offsets = {
            each.rpartition("=")[2]: f"fields_of(Activity::k{ours}).{each.partition('=')[0]}"
            for each in fields.split()
        }
        claims.append(f"int(Activity::k{ours}) == CUPTI_ACTIVITY_KIND_{kind}")
        claims += [
            f"offsetof(CUpti_Activity{structure}{newest}, {field}) == {offset}"
            for field, offset in (offsets | OTHERS.get(ours, {})).items()
        ]
    (tmp_path / numbers.NAME).write_text(numbers.header())
    lines = [f'#include "{name}.h"' for name in ("cupti_activity", "cupti_version", "api")]
    lines += ["using namespace pprof_run;", "using namespace cupti;"]
    source = "\n".join([*lines, *(f"static_assert({claim});" for claim in claims)])
    folders = [folder, *SITE.glob("nvidia/*/include"), SITE / "triton/backends/nvidia/include"]
    flags = [
        f"-iquote{tmp_path}",
        f"-iquote{compiler.AGENT_FOLDER / 'devices/cupti/cpp'}",
        *(f"-isystem{each}" for each in folders),
    ]
    command = ["g++", "-std=c++20", "-fsyntax-only", *flags, "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_real_library_names_calls_and_walks_a_buffer_that_we_put_together():
    """torch.profiler gets such a buffer. Neither function needs a GPU."""
    (library,) = SITE.glob("nvidia/*/lib/libcupti.so.1[23]") or pytest.skip("torch brings no CUPTI")
    done = subprocess.run([sys.executable, __file__, library], capture_output=True, text=True, env={})
    assert done.stdout == "cudaLaunchKernel_v7000 cuLaunchKernel [0, 40, 80]\n", done.stderr


if __name__ == "__main__":
    cupti, names = ctypes.CDLL(sys.argv[1]), (ctypes.c_char_p(), ctypes.c_char_p())
    for name, call in zip(names, ((2, 211), (1, 307)), strict=True):
        cupti.cuptiGetCallbackName(*call, ctypes.byref(name))
    buffer = (ctypes.c_uint64 * 15)(*[5 | 211 << 32, 100, 200, 1, 7] * 3)
    record, offsets = ctypes.c_void_p(), []
    while cupti.cuptiActivityGetNextRecord(buffer, ctypes.c_size_t(120), ctypes.byref(record)) == 0:
        offsets.append(record.value - ctypes.addressof(buffer))
    print(*(name.value.decode() for name in names), offsets)
