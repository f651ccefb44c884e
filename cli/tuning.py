"""Settings for our own process, which works through many large short-lived arrays."""

import os


def tune_for_columns() -> None:
    """Call it before numpy is imported, and after the target has its copy of the environment."""
    import ctypes

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # we use no BLAS, and its idle threads spin
    # By default malloc gives each array's pages back, and faulting them in again costs as much as the work.
    mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
    mallopt(trim_threshold, 64 << 20)
    mallopt(mmap_threshold, 4 << 20)
