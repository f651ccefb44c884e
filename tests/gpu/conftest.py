"""These run on a machine with a CUDA or ROCm device, or by `scripts/stand-in pytest tests/gpu`."""

import pytest

from support.gpu import platform


@pytest.fixture(autouse=True, scope="module")
def needs_a_gpu():
    if platform() not in ("cuda", "rocm"):
        pytest.skip("no GPU, and not under scripts/stand-in")
