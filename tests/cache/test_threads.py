import signal
import subprocess
import sys

import pytest

from workbench.common.threads import in_parallel, side_by_side


def test_results_keep_their_order_and_errors_come_through():
    assert in_parallel(lambda n: n * n, range(50)) == [n * n for n in range(50)]
    assert in_parallel(abs, []) == []
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda n: 1 / n, range(-20, 20))
    with pytest.raises(KeyError):
        side_by_side(list, lambda: {}[0])


INTERRUPTED = """
import signal, threading
from workbench.common.threads import side_by_side

waiting, interrupted, done = threading.Event(), threading.Event(), []

def handler(*_):
    interrupted.set()
    raise KeyboardInterrupt

def other():
    waiting.wait()
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    interrupted.wait()
    done.append(sum(range(2_000_000)))

signal.signal(signal.SIGINT, handler)
try:
    side_by_side(lambda: threading.Timer(0.2, waiting.set).start(), other)
except KeyboardInterrupt:
    print("interrupted, and done:", bool(done))
"""


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it sends a signal to a thread")
def test_an_interrupt_leaves_no_work_running():
    """In a process of its own, since the signal is real."""
    printed = subprocess.check_output([sys.executable, "-c", INTERRUPTED], text=True, timeout=60)
    assert printed.strip() == "interrupted, and done: True"
