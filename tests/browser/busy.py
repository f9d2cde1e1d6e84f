"""Runs in the notebook's kernel, to make its widgets slow to answer."""

import threading
import time
from pathlib import Path

from workbench.ui.view import LOCK


def hold_until(signal):
    """Keep the widgets' lock until the file `signal` exists."""
    is_held = threading.Event()

    def hold():
        with LOCK:
            is_held.set()
            while not Path(signal).exists():
                time.sleep(0.02)

    threading.Thread(target=hold, daemon=True).start()
    is_held.wait()
