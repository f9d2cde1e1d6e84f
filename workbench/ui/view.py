"""The base of every widget: one selection, a theme, errors in place, and stoppable work."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython import get_ipython

from workbench.ir import InputError, WorkbenchError
from workbench.ui.assets import linked_script, style_sheet
from workbench.ui.still import display_with_still

_STILL_BUSY = "Other work is still going on here. Wait for it to end, or press Stop."
_PROGRESS_INTERVAL = 0.1  # seconds; jupyter_server drops messages that come too fast

LOCK = threading.RLock()
"""Held while widgets change. Long work runs without it, and takes it to store its result.

One lock serves all widgets, because users may link any of them to any other.
"""


def configure(widget: traitlets.HasTraits, traits: dict[str, Any]) -> None:
    """Set a constructor's options, once the widget has something to show."""
    for name, value in traits.items():
        if not widget.has_trait(name):
            raise InputError(f"{type(widget).__name__} has no option {name!r}.")
        try:
            setattr(widget, name, value)
        except traitlets.TraitError as error:
            raise InputError(str(error)) from None


class View(anywidget.AnyWidget):
    """The browser's `send(model, "name", arguments)` calls `on_name(**arguments)` here.

    A view raises its `version` when the ids and positions that it shows come to mean something
    else. An action in `versioned` is dropped if the user made it on an older version.
    """

    script: ClassVar[str]
    styles: ClassVar[tuple[str, ...]] = ()
    versioned: ClassVar[Set[str]] = frozenset()
    lock = LOCK

    version = traitlets.Int().tag(sync=True)
    selected = traitlets.Int(None, allow_none=True, help="The selected node's id.").tag(sync=True)
    theme = traitlets.Enum(("auto", "light", "dark"), "auto").tag(sync=True)
    height = traitlets.Int(None, allow_none=True, min=100, help="In pixels.").tag(sync=True)
    dark = traitlets.Bool(help="Whether the browser shows the dark theme.").tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)
    busy = traitlets.Unicode(help="What the widget is working on, if anything.").tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        self._esm = linked_script(self.script)
        self._css = style_sheet(self.styles)
        self._worker: threading.Thread | None = None
        self._progress = ""
        self._on_close = ExitStack()
        super().__init__(**traits)
        self.on_msg(self._receive)

    def open(self) -> None:
        """Put off until the widget is shown, so that the browser gets its whole state at once.

        anywidget may render a view before it applies the updates that followed the opening.
        """

    @property
    def model_id(self) -> str:
        if self.comm is None and (shell := get_ipython()):
            shell.events.register("post_run_cell", self._on_cell_end)
            self._on_close.callback(shell.events.unregister, "post_run_cell", self._on_cell_end)
        super().open()
        return super().model_id

    def still(self) -> bytes | None:
        """A PNG for the saved notebook."""
        return None

    def start(self, label: str, work: Callable[[], object]) -> None:
        """Run `work` beside the notebook, so that the Stop button can be heard."""

        def run() -> None:
            with self.showing_errors():
                try:
                    work()
                finally:
                    with self.lock:  # from here on, Stop comes too late
                        self._worker = None

        with self.lock:
            if self.busy:
                self.error = _STILL_BUSY
                return
            self._worker = worker = threading.Thread(target=run, name="workbench", daemon=True)
            self.error, self.busy, self._progress = "", label, label
            worker.start()
            threading.Thread(target=self._supervise, args=[worker], daemon=True).start()

    def report(self, progress: str) -> None:
        """Say what the work begun with `start` is doing now. It may be called at any rate."""
        if threading.current_thread() is self._worker:
            self._progress = progress

    def _supervise(self, worker: threading.Thread) -> None:
        """Shows the progress and the end of the work, from a thread that Stop does not hit."""
        while worker.is_alive():
            with self.lock:
                self.busy = self._progress
            worker.join(_PROGRESS_INTERVAL)
        with self.lock:
            self._worker = None
            if self.error == _STILL_BUSY:
                self.error = ""
            self.busy = ""

    def after_cell(self) -> None:
        """Follow what a cell may have changed behind the view's back, once it has been shown."""

    def _on_cell_end(self, _: object) -> None:
        with self.lock, self.showing_errors():
            self.after_cell()

    def close(self) -> None:
        if hasattr(self, "_on_close"):  # also called on a view whose constructor raised
            self._on_close.close()
        super().close()

    def download(self, name: str, text: str) -> None:
        """Have the browser, which may be on another machine, save a file (see messages.js)."""
        self.send({"file": name}, [text.encode(errors="backslashreplace")])

    def on_stop(self) -> None:
        # Jupyter's interrupt reaches only the main thread. This is the same exception, for ours.
        with self.lock:
            if self._worker is not None and self._worker.ident is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._worker.ident), ctypes.py_object(KeyboardInterrupt)
                )

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """JupyterLab sends a callback's exception to its log, where nobody looks."""
        try:
            yield
        except KeyboardInterrupt:
            self.error = "Stopped."
        except WorkbenchError as error:
            self.error = str(error)
        except Exception as error:
            self.error = f"{type(error).__name__}: {error}"
            self.log.exception("A workbench widget failed")

    def set_state(self, sync_data: dict[str, Any]) -> None:
        with self.lock, self.showing_errors():
            super().set_state(sync_data)

    def _receive(self, _: object, message: Any, buffers: object) -> None:
        """A message has an action, or a `ping` that is sent back once it is dealt with, or both."""
        if not isinstance(message, dict):
            return
        with self.lock:
            is_stale = message.get("version", self.version) != self.version
            if (action := message.get("action")) and not (is_stale and action in self.versioned):
                with self.showing_errors():
                    self.error = ""
                    getattr(self, f"on_{action}")(**message["arguments"])
            if "ping" in message:
                self.send({"pong": message["ping"]})

    def _ipython_display_(self) -> None:
        display_with_still(self, self.still())

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
