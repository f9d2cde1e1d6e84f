"""The collectives' communicator on mpi4py."""

from __future__ import annotations

import atexit
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from workbench.ir import DeviceError, InputError, RunError
from workbench.ops.collectives import Communicator, current_communicator, set_communicator

# How Hydra (MPICH, Intel MPI), Open MPI and srun tell a process the size of its job.
_JOB_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_ACTIONS = ("has ended", "has failed", "is done", "is in a sum", "is in a broadcast")
_END, _FAILURE, _DONE, _SUM, _BROADCAST = range(len(_ACTIONS))


class MPICommunicator:
    """MPI hangs, or mixes data up, when ranks make different calls.

    So each call begins with an exchange of what every rank is about to do, which costs
    microseconds. If they differ, all ranks raise, and are still in step for their next call.
    """

    def __init__(self, comm: Any) -> None:
        self._comm = comm.Dup()  # so that our messages never meet the user's
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self._ended: int | None = None  # a rank that has left, and will join no more exchanges
        self._disagreements = 0

    def all_reduce(self, x: np.ndarray) -> np.ndarray:
        x = np.asarray(x)
        self._agree(_SUM, x.nbytes, str(x.dtype))
        total = np.empty(x.shape, x.dtype)
        self._comm.Allreduce(np.ascontiguousarray(x).reshape(-1), total.reshape(-1))
        return total

    def broadcast(self, x: np.ndarray, root: int) -> np.ndarray:
        shared = np.array(x, order="C")
        self._agree(_BROADCAST, shared.nbytes, f"{shared.dtype} from {root}")
        if not 0 <= root < self.size:
            raise InputError(f"There is no rank {root} among {self.size}.")
        self._comm.Bcast(shared.reshape(-1).view(np.uint8), root)
        return shared

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """All ranks run the block. If it raises on one, it raises on the others too."""
        before = self._disagreements
        try:
            yield
        except Exception:
            if self._disagreements == before:  # else the others are raising already
                with suppress(RunError):
                    self._agree(_FAILURE)
            raise
        self._agree(_DONE)

    def leave(self) -> None:
        """Tell the ranks that still wait in a collective that this one will not come."""
        with suppress(RunError):
            self._agree(_END)

    def _agree(self, action: int, size: int = 0, details: str = "") -> None:
        ours = [action, size, zlib.crc32(details.encode())]
        if self._ended is not None:
            raise self._disagreement(ours, self._ended, [_END, 0, 0])
        intents = np.empty((self.size, len(ours)), np.int64)
        self._comm.Allgather(np.array(ours, np.int64), intents)
        self._ended = next((rank for rank in range(self.size) if intents[rank, 0] == _END), None)
        # The ranks that have ended or failed come first, as they are the cause.
        for theirs, rank in sorted(zip(intents.tolist(), range(self.size), strict=True)):
            if theirs != ours:
                raise self._disagreement(ours, rank, theirs)

    def _disagreement(self, ours: list[int], rank: int, theirs: list[int]) -> RunError:
        self._disagreements += 1
        own, other = (
            _ACTIONS[action] + (f" of {size} bytes" if action >= _SUM else "")
            for action, size, _ in (ours, theirs)
        )
        rest = " with another element type or root" if own == other else ""
        return RunError(f"rank {self.rank} {own}, but rank {rank} {other}{rest}")

    def __repr__(self) -> str:
        return f"Rank {self.rank} of {self.size}"


def init(comm: Any = None) -> Communicator:
    """Join the MPI job that this process is part of; all its ranks must call this.

    `comm` is an mpi4py communicator, by default the world. With no MPI, there is one rank.
    """
    if comm is not None:
        _use(comm)
    elif not isinstance(current_communicator(), MPICommunicator) and (mpi := _start_mpi()):
        _use(mpi.COMM_WORLD)
    return current_communicator()


def _use(comm: Any) -> None:
    communicator = MPICommunicator(comm)
    set_communicator(communicator)
    if communicator.size > 1:
        _end_job_on_errors()
        atexit.register(_unless_finalized, communicator.leave)


def _unless_finalized(action: Callable[[], None]) -> None:
    if not sys.modules["mpi4py.MPI"].Is_finalized():
        action()


def _start_mpi() -> ModuleType | None:
    """MPI, running; None if this process is alone and the user has not brought MPI in."""
    job_size = max(int(os.environ.get(name) or 1) for name in _JOB_SIZE_VARIABLES)
    if "mpi4py.MPI" not in sys.modules and job_size == 1 and "PMIX_RANK" not in os.environ:
        return None
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc.initialize = False  # an embedding program may have started it already
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"This process is one of a job's ranks, but MPI does not load ({error}). "
            "`pip install mpi4py mpich` brings it."
        ) from None
    if MPI.Is_finalized():
        raise DeviceError("MPI has been finalized in this process, and cannot start again.")
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_SERIALIZED)
        atexit.register(_unless_finalized, MPI.Finalize)
    if MPI.COMM_WORLD.Get_size() == 1 < job_size:
        raise DeviceError(
            f"The job has {job_size} ranks, but MPI sees one: mpi4py uses another MPI library "
            "than the program that started the job."
        )
    return MPI


@cache
def _end_job_on_errors() -> None:
    report = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        world = sys.modules["mpi4py.MPI"].COMM_WORLD
        report(kind, error, trace)
        print(f"Rank {world.Get_rank()} ends the job: {kind.__name__}: {error}", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.5)  # for the launcher to pass that on before it ends the job
        world.Abort(1)
        os._exit(1)  # MPICH's abort can return, and the exit hooks would make the others fail too

    sys.excepthook = abort
