"""An object in a process of its own, so that its threads, memory and crashes stay there.

This is not `multiprocessing`, which would run the user's script again in the child and cannot
give the child an environment of its own.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any, Self

from workbench.ir import WorkbenchError

_SECONDS_TO_EXIT = 5


class WorkerFailure(WorkbenchError):
    """The object raised, or its process died."""


class WorkerTimeout(WorkerFailure):
    """The object did not answer in time, and its process was ended."""


class Worker:
    """Use as a context manager. `create` makes the object, and `call` runs its methods.

    The process is ended if one of those takes more than `seconds`.
    """

    def __init__(
        self, environment: Mapping[str, str] | None = None, seconds: float | None = None
    ) -> None:
        self._seconds = seconds
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(environment or {})},
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def create(self, kind: type, *arguments: Any) -> None:
        self._ask(kind, arguments, self._seconds)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._ask(method, arguments, self._seconds)

    def call_within(self, seconds: float, method: str, *arguments: Any) -> Any:
        """As `call`, with a time limit of its own."""
        return self._ask(method, arguments, seconds)

    def _ask(self, what: type | str, arguments: tuple[Any, ...], seconds: float | None) -> Any:
        is_late = threading.Event()

        def end() -> None:
            is_late.set()
            self._process.kill()

        timer = threading.Timer(min(seconds or math.inf, threading.TIMEOUT_MAX), end)
        timer.start()
        try:
            pickle.dump((what, arguments), self._requests)
            self._requests.flush()
            failure, result = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            if is_late.is_set():
                raise WorkerTimeout(f"it was ended after {seconds:g} s") from None
            raise WorkerFailure(f"its process died: {_cause(self._process.wait())}") from None
        finally:
            timer.cancel()
        if failure:
            raise WorkerFailure(failure)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if error_type else _SECONDS_TO_EXIT)
        self._process.kill()
        self._process.wait()
        self._replies.close()


def _cause(status: int) -> str:
    return (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    # Whatever a driver prints must go neither into the replies nor into the parent's JSON.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    served = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        what, arguments = pickle.load(sys.stdin.buffer)
        failure = result = None
        try:
            if isinstance(what, str):
                result = getattr(served, what)(*arguments)
            else:
                served = what(*arguments)
        except WorkbenchError as error:
            failure = str(error)
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        pickle.dump((failure, result), replies)
        replies.flush()
        del arguments, result


if __name__ == "__main__":
    _serve()
