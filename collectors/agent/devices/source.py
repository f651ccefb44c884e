"""What the agent asks of a source of device activity."""

from typing import Any

LONGEST_LAST_WAIT_S = 5  # for a device that may have hung


class Source:
    """Each call does nothing, unless a source has a use for it."""

    def start(self, device: str) -> None:
        """The program has just initialised that device."""

    def at_boundary(self, moved: bool) -> bool:
        """A step has ended and, if `moved`, entered or left `--steps`. Returns whether it stalled the job."""
        return False

    def poll(self) -> None:
        """Several times a second, on the agent's own thread."""

    def hand_over(self) -> None:
        """The program is starting its own profiler."""

    def take_back(self, programs_result: Any) -> None:
        """That profiler has stopped."""

    def after_fork(self) -> None:
        """In the child."""

    def stop(self) -> None:
        """The process is about to end."""
