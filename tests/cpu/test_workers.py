import os
import sys
import threading

import pytest

from workbench.backends.opencl.driver import workers


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets us pin threads")
@pytest.mark.parametrize(
    ("started", "pinned"),
    [
        ({11: {0, 1, 2, 3}, 12: {2}, 13: {0, 1, 2, 3}}, {11: {1}, 13: {3}}),
        ({11: {1}, 12: {2}, 13: {3}}, {}),
        ({11: {0, 1, 2, 3}}, {}),
    ],
)
def test_only_a_full_set_of_workers_is_pinned(monkeypatch, started, pinned):
    threads, calls = {0: {0, 1, 2, 3}, threading.get_native_id(): {0, 1, 2, 3}}, {}
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: list(map(str, threads)))
        patch.setattr(os, "sched_getaffinity", threads.__getitem__)
        patch.setattr(os, "sched_setaffinity", calls.__setitem__)
        with workers.pinning_new_workers():
            threads.update(started)
    assert calls == pinned
