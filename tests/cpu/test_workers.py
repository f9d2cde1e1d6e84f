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
    monkeypatch.setattr(workers, "_worker_cores", set())
    threads, calls = {0: {0, 1, 2, 3}, threading.get_native_id(): {0, 1, 2, 3}}, {}
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: list(map(str, threads)))
        patch.setattr(os, "sched_getaffinity", threads.__getitem__)
        patch.setattr(os, "sched_setaffinity", calls.__setitem__)
        with workers.pinning_new_workers():
            threads.update(started)
    assert calls == pinned


@pytest.mark.parametrize(("core", "requests"), [(0, []), (2, [{0}, {0, 1, 2}])])
def test_the_caller_leaves_a_workers_core_once_in_a_while(monkeypatch, core, requests):
    made = []
    monkeypatch.setattr(workers, "_worker_cores", {1, 2})
    monkeypatch.setattr(workers, "_next_move", 0.0)
    monkeypatch.setattr(workers, "_SECONDS_BETWEEN_MOVES", 1e9)
    monkeypatch.setattr(workers, "_core_finder", lambda: lambda: core)
    monkeypatch.setattr(os, "sched_getaffinity", lambda id: {0, 1, 2}, raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", lambda id, to: made.append(to), raising=False)
    for _ in range(3):
        workers.make_way_for_workers()
    assert made == requests
