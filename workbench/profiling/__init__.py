"""Adding up a profile's counters, and writing them as tables and timelines."""
