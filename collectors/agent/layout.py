"""The names in a spool, shared by the launcher, the agent and the reader. See docs/formats.md."""

VERSION = 1

SPOOL_VARIABLE = "PPROF_RUN_SPOOL"

MANIFEST = "spool.json"
OUTCOME = "outcome.json"
INJECTED = "injected"
BUILD_SOCKET = "build.sock"
PROCESS_PREFIX = "process-"

LOG = "log.jsonl"
STATUS = "status"
CHUNK_SUFFIX = ".ops"
LARGEST_CHUNK_BYTES = 1 << 20
SPARE_PREFIX = "spare-"
SPARES = 4
UNFINISHED = b'"finished": false'  # how Kineto marks an op that was open when its window closed
CLOCK_MARKER = "pprof_run::clock_marker"

RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def window_file(index: int) -> str:
    return f"kineto-{index}.json"


def shim_beside(recorder: str) -> str:
    return recorder.removesuffix(".so") + ".shim"
