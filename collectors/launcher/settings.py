"""What to record, checked and put in the form that the agent reads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pprof_run.model.errors import WrongCall

COLLECTORS = ("auto", "native", "kineto")
DEVICE_COLLECTORS = ("auto", "cupti", "kineto")
RANGES = ("nvtx", "itt")
ACTIVITIES = ("cpu", "cuda", "xpu", "mtia", "hpu", "privateuse1")
MAX_EVENTS = 2_000_000
SPOOL_LIMIT_MB = 400

_RECORD_SCOPES = (
    "FUNCTION",
    "BACKWARD_FUNCTION",
    "TORCHSCRIPT_FUNCTION",
    "KERNEL_FUNCTION_DTYPE",
    "CUSTOM_CLASS",
    "BUILD_FEATURE",
    "LITE_INTERPRETER",
    "USER_SCOPE",
    "STATIC_RUNTIME_OP",
    "STATIC_RUNTIME_MODEL",
)
_SCOPES: dict[str, tuple[str, ...]] = {
    "all": _RECORD_SCOPES,
    "top": _RECORD_SCOPES,
    "user": ("USER_SCOPE",),
    "backward": ("BACKWARD_FUNCTION",),
    "torchscript": ("TORCHSCRIPT_FUNCTION",),
    **{scope.lower(): (scope,) for scope in _RECORD_SCOPES},
}


class Settings(NamedTuple):
    collector: str
    scope_names: list[str]  # as the user gave them
    scopes: list[str]  # torch's RecordScopes
    outermost_only: bool
    ops: bool
    devices: list[str] | None  # None for whichever the program uses
    emit: list[str]
    shapes: bool = False
    stacks: bool = False
    omit_stacks: bool = False
    memory: bool = False
    device_collector: str = "auto"
    max_events: int = MAX_EVENTS
    spool_limit_bytes: int = SPOOL_LIMIT_MB << 20

    def with_detail(self, shapes: bool, stacks: bool, omit_stacks: bool, memory: bool) -> "Settings":
        """Allocations are explained by their lines, so `memory` takes stacks too, for the summary."""
        return self._replace(
            shapes=shapes,
            stacks=stacks or omit_stacks or memory,
            omit_stacks=omit_stacks or not stacks,
            memory=memory,
        )

    def with_device_collector(self, name: str) -> "Settings":
        if name == "cupti":
            conflicts = {
                "--collector kineto, which takes CUPTI for itself": self.collector == "kineto",
                "--emit nvtx, which leaves CUPTI to Nsight Systems": "nvtx" in self.emit,
                "--activities that lack cuda": self.devices is not None and "cuda" not in self.devices,
            }
            for conflict in filter(conflicts.get, conflicts):
                raise WrongCall(f"--device-collector cupti cannot be joined with {conflict}.")
        return self._replace(device_collector=name)


def make_settings(
    collector: str,
    scopes: str,
    activities: str | None,
    emit: Sequence[str],
    is_backend: Callable[[str], bool],
) -> Settings:
    """`is_backend` tells whether a name may be that of the target's PrivateUse1 backend."""
    scope_names = _split("scope", scopes, list(_SCOPES))
    record_scopes = {scope for name in scope_names for scope in _SCOPES[name]}
    outermost_only = "top" in scope_names
    if outermost_only and (others := set(scope_names) - {"top", "user", "user_scope"}):
        raise WrongCall(
            f"--scopes=top keeps outermost ops of every kind, so it cannot be joined with {min(others)}."
        )

    asked = ["cpu"] if activities is None else _split("activity", activities, ACTIVITIES, is_backend)
    devices = None if activities is None else [name for name in asked if name != "cpu"]
    return Settings(
        collector,
        scope_names,
        sorted(record_scopes),
        outermost_only,
        "cpu" in asked,
        devices,
        sorted(set(emit)),
    )


def _split(
    noun: str, text: str, valid: Sequence[str], also_valid: Callable[[str], bool] = lambda name: False
) -> list[str]:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names or [""]:
        if name not in valid and not (name and also_valid(name)):
            raise WrongCall(f"unknown {noun} {name!r}. Choose from: {', '.join(valid)}.")
    return names
