"""Large fp32 or misaligned matmuls run on a device that has tensor cores."""

import re

import numpy as np

from pprof_run.analysis.findings.scene import Findings, Scene
from pprof_run.model.columns import sum_by

_LEAST_SHARE = 0.1
_LARGE_NS = 50_000
_SAVED = 0.5  # a cautious guess: tensor cores are at least twice as fast
_FIRST_WITH_TENSOR_CORES = 7  # Volta's compute capability. AMD's Instinct parts report 9
_HAS_THEM = re.compile(r"(volta|turing|ampere|hopper)_|.*sm(7|8|9|1\d)\d|.*cutlass_(7|8|9)\d")
_MISALIGNED = re.compile(r".*(tensorop|wmma).*(f16|bf16|h\d{3}).*align[12]\b|\w+_(fp16|bf16)_sgemm|\w+_hgemm")
_FP32 = re.compile(
    r"(?!.*(tf32|tensor(op|\d)|884|1688|16816)).*(sgemm|scudnn|simt|ffma|_engine<float)|Cijk_\w{4}_\w{4}_S_?B_"
)
_FAULTS = {
    _MISALIGNED: (
        "with misaligned sizes, on a slow path",
        "Make every dimension a multiple of 8: pad the vocabulary, the hidden size or the batch.",
    ),
    _FP32: (
        "in fp32, with no tensor cores",
        "Run the model under torch.autocast in bfloat16 or float16. On Ampere or later, "
        'torch.set_float32_matmul_precision("high") is a smaller change.',
    ),
}


def find(scene: Scene) -> Findings:
    if not len(scene.items):
        return
    work = scene.timeline.work
    left = scene.items[(work.end - work.start)[scene.items] >= _LARGE_NS]
    for pattern, (fault, advice) in _FAULTS.items():
        matches = scene.trace.is_named(pattern, work.rows[left])
        items, left = left[matches], left[~matches]
        lengths = (work.end - work.start)[items]
        if scene.matters(total_ns := scene.per_step(lengths), _LEAST_SHARE) and _has_tensor_cores(scene):
            name = scene.trace.strings[sum_by(work.name[items], lengths, len(scene.trace.strings)).argmax()]
            short = re.split(r"[ :]", re.split(r"[<(]", name)[0])[-1][:60]
            message = (
                f"Large matmuls and convolutions take {scene.amount(total_ns)} {fault}, most of all {short}."
            )
            yield scene.finding(int(total_ns * _SAVED), scene.launch_place(items), message, advice)


def _has_tensor_cores(scene: Scene) -> bool:
    devices = listed if isinstance(listed := scene.trace.metadata.get("deviceProperties"), list) else []
    majors = [each.get("computeMajor") for each in devices if isinstance(each, dict)]
    if known := [major for major in majors if isinstance(major, int)]:
        return bool(np.min(known) >= _FIRST_WITH_TENSOR_CORES)
    return bool(scene.trace.is_named(_HAS_THEM, scene.timeline.work.rows[scene.items]).any())
