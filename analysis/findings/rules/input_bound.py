"""Steps wait for the DataLoader."""

import numpy as np

from pprof_run.analysis.findings.scene import MILLISECOND, Findings, Scene

_LEAST_SHARE, _LEAST_SHARE_WITH_WORKERS = 0.2, 0.3  # taking a batch over from a worker is never free
_LEAST_BATCHES = 3


def waiting_ns(scene: Scene) -> int:
    """0 unless it matters. The longest wait is left out, as it may be the workers' start."""
    loading = scene.waits.loading
    loading = loading[scene.contain(scene.events.start[loading])]
    if len(loading) < (1 if scene.has_steps else _LEAST_BATCHES):
        return 0
    waits = np.sort(scene.exposed(scene.timeline.spans(loading)))
    cost_ns = int(waits[: -1 if len(waits) > _LEAST_BATCHES else None].mean())
    share = _LEAST_SHARE_WITH_WORKERS if _has_workers(scene) else _LEAST_SHARE
    return cost_ns if scene.matters(cost_ns, share, MILLISECOND) else 0


def _has_workers(scene: Scene) -> bool:
    return "MultiProcessing" in scene.name(scene.waits.loading[-1])


def find(scene: Scene) -> Findings:
    if not (cost_ns := waiting_ns(scene)):
        return
    loading = scene.waits.loading
    if _has_workers(scene):
        cause = "its workers cannot keep up"
        advice = (
            "Raise num_workers, set persistent_workers=True, or make __getitem__ cheaper by preparing "
            "samples once."
        )
    else:
        cause = "it loads each batch in the training process"
        advice = "Give the DataLoader num_workers=4 or more, so that batches load while the model works."
    message = f"The program waits {scene.amount(cost_ns)} for the DataLoader: {cause}."
    yield scene.finding(cost_ns, scene.place(loading), message, advice)
