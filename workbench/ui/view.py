"""The base of every widget: one selection, a theme, errors in place, and stoppable work."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import anywidget
import traitlets

from workbench.ir import InputError, WorkbenchError
from workbench.ui.assets import linked_script, style_sheet
from workbench.ui.still import display_with_still

_STILL_BUSY = "Other work is still going on here. Wait for it to end, or press Stop."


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
    """The browser's `send(model, "name", arguments)` calls `on_name(**arguments)` here."""

    script: ClassVar[str]
    styles: ClassVar[tuple[str, ...]] = ()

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
        self._worker_lock = threading.Lock()
        super().__init__(**traits)
        self.on_msg(self._receive)

    def open(self) -> None:
        """Put off until the widget is shown, so that the browser gets its whole state at once.

        anywidget may render a view before it applies the updates that followed the opening.
        """

    @property
    def model_id(self) -> str:
        super().open()
        return super().model_id

    def still(self) -> bytes | None:
        """A PNG for the saved notebook."""
        return None

    def start(self, label: str, work: Callable[[], object]) -> None:
        """Run `work` beside the notebook, so that the Stop button can be heard."""

        def run() -> None:
            try:
                with self.showing_errors():
                    try:
                        work()
                    finally:
                        with self._worker_lock:
                            self._worker = None
            finally:
                self._worker = None  # again, in case Stop came at the last moment
                if self.error == _STILL_BUSY:
                    self.error = ""
                self.busy = ""

        if self.busy:
            self.error = _STILL_BUSY
            return
        self.error, self.busy = "", label
        self._worker = threading.Thread(target=run, name="workbench", daemon=True)
        self._worker.start()

    def report(self, progress: str) -> None:
        """Say what the work begun with `start` is doing now."""
        if threading.current_thread() is self._worker:
            self.busy = progress

    def download(self, name: str, text: str) -> None:
        """Have the browser, which may be on another machine, save a file (see messages.js)."""
        self.send({"file": name}, [text.encode(errors="backslashreplace")])

    def on_stop(self) -> None:
        # Jupyter's interrupt reaches only the main thread. This is the same exception, for ours.
        with self._worker_lock:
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
        with self.showing_errors():
            super().set_state(sync_data)

    def _receive(self, _: object, message: Any, buffers: object) -> None:
        if isinstance(message, dict) and "ping" in message:
            self.send({"pong": message["ping"]})
        elif isinstance(message, dict) and "action" in message:
            with self.showing_errors():
                self.error = ""
                getattr(self, f"on_{message['action']}")(**message["arguments"])

    def _ipython_display_(self) -> None:
        display_with_still(self, self.still())

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
