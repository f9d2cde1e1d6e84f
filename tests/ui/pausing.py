"""Runs the widgets' background work a piece at a time, in an order that a test decides."""

import threading

from tests.ui.test_view import wait_until
from workbench.ui.view import View


class Pauses:
    """Work waits before it begins and each time that it reports progress."""

    def __init__(self, monkeypatch):
        self.waiting = {}  # by view: the progress that it is held at
        self._views = set()
        start, report = View.start, View.report

        def held_start(view, label, work):
            self._views.add(view)
            start(view, label, lambda: (self._wait(view, label), work()))

        def held_report(view, progress):
            report(view, progress)
            if threading.current_thread() is view._worker:
                self._wait(view, progress)

        monkeypatch.setattr(View, "start", held_start)
        monkeypatch.setattr(View, "report", held_report)

    def _wait(self, view, progress):
        go = threading.Event()
        self.waiting[view] = progress, go
        while not go.wait(0.05):  # Stop is heard only between two waits
            pass

    def settle(self):
        """Wait until all work is held or has ended."""

        def is_still():
            assert View.lock.acquire(timeout=120), "long work is holding the widgets' lock"
            try:
                return all(not view.busy or view in self.waiting for view in self._views)
            finally:
                View.lock.release()

        wait_until(is_still)

    def advance(self, view, pieces=1):
        for _ in range(pieces):
            self.settle()
            if view in self.waiting:
                self.waiting.pop(view)[1].set()
        self.settle()

    def advance_to(self, view, progress):
        self.settle()
        while not self.waiting[view][0].startswith(progress):
            self.advance(view)

    def stop(self, view):
        self.settle()
        if view in self.waiting:
            with View.lock:
                view.on_stop()
                self.waiting.pop(view)[1].set()
        self.settle()

    def finish(self, *views):
        """The work of these views, or all."""
        self.settle()
        while held := [view for view in self.waiting if view in views or not views]:
            self.advance(held[0])
