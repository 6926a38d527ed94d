"""How to search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TriageOptions:
    all_pairs: bool = False
    timeout: int | None = None
    line_gbps: float | None = None
    uplink_gbps: float | None = None
    by: str | None = None  # the label that names each host's rack, or "none"
    duration: int | None = None
