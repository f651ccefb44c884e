"""Profile an unmodified PyTorch program. These calls are optional: see docs/detail.md."""

from pprof_run.collectors.agent.api import pause, report_event, resume, scope, step

__all__ = ["pause", "report_event", "resume", "scope", "step"]
