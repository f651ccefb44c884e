"""What a run's whole process tree used of one machine."""

from dataclasses import dataclass, field


@dataclass
class System:
    """Each sample is the highest of the stretch that ends at its time."""

    host: str
    read_bytes: int = 0
    written_bytes: int = 0
    time_ns: list[int] = field(default_factory=list)
    cpu_percent: list[int] = field(default_factory=list)  # 100 for each core
    rss_bytes: list[int] = field(default_factory=list)
    read_bytes_per_s: list[int] = field(default_factory=list)
    written_bytes_per_s: list[int] = field(default_factory=list)

    @property
    def series(self) -> tuple[list[int], ...]:
        return self.cpu_percent, self.rss_bytes, self.read_bytes_per_s, self.written_bytes_per_s
