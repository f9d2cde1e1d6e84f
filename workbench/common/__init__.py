"""What every package needs: errors, atomic saves, an LRU cache, threads and wording."""

import time

IMPORTED_AT_NS = time.time_ns()
"""A file of ours that is newer than this may differ from the code that is running."""
