"""The collectives' communicator on mpi4py."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from workbench.ir import DeviceError, RunError
from workbench.ops.collectives import Communicator, current_communicator, set_communicator

# How Hydra (MPICH, Intel MPI), Open MPI and srun tell a process the size of its job.
_JOB_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_ACTIONS = ("has ended", "is in a sum", "is in a broadcast")
_END, _SUM, _BROADCAST = range(len(_ACTIONS))


class MPICommunicator:
    def __init__(self, comm: Any) -> None:
        self._comm = comm.Dup()  # so that our messages never meet the user's
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()

    def all_reduce(self, x: np.ndarray) -> np.ndarray:
        self._agree(_SUM, x.nbytes)
        total = np.empty(x.shape, x.dtype)
        self._comm.Allreduce(np.ascontiguousarray(x).reshape(-1), total.reshape(-1))
        return total

    def broadcast(self, x: np.ndarray, root: int) -> np.ndarray:
        self._agree(_BROADCAST, x.nbytes)
        shared = np.array(x, order="C")
        self._comm.Bcast(shared.reshape(-1).view(np.uint8), root)
        return shared

    def leave(self) -> None:
        """Tell the ranks that still wait in a collective that this one will not come."""
        self._exchange(_END, 0)

    def _exchange(self, action: int, size: int) -> list[list[int]]:
        intents = np.empty((self.size, 2), np.int64)
        self._comm.Allgather(np.array([action, size], np.int64), intents)
        return intents.tolist()

    def _agree(self, action: int, size: int) -> None:
        """MPI hangs, or mixes data up, when ranks make different calls. This costs microseconds."""
        for rank, (other, other_size) in enumerate(self._exchange(action, size)):
            if (other, other_size) != (action, size):
                theirs = _ACTIONS[other] + (f" of {other_size} bytes" if other != _END else "")
                ours = f"rank {self.rank} {_ACTIONS[action]} of {size} bytes"
                raise RunError(f"{ours}, but rank {rank} {theirs}")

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
