"""Data parallelism on MPI. See docs/distributed.md."""

from workbench.distributed.launching import run
from workbench.distributed.mpi import init
from workbench.distributed.parallel import DataParallel

__all__ = ["DataParallel", "init", "run"]
