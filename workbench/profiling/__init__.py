"""Adding up a profile's counters, pairing two profiles, and writing them to files."""

from workbench.profiling.pairing import side_by_side

__all__ = ["side_by_side"]
