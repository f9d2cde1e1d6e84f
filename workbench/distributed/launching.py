"""Starting a job's ranks on this machine, from a notebook or a script."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig

from workbench.common.files import PathLike, as_path
from workbench.ir import DeviceError, InputError, RunError


def find_mpiexec() -> str | None:
    """The one in this Python's environment comes first, as mpi4py loads its library."""
    return shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")


def run(script: PathLike, *arguments: object, ranks: int, timeout: float | None = None) -> str:
    """Run `mpiexec -n ranks python script arguments...` to its end, and return what it printed."""
    if not as_path(script).is_file():
        raise InputError(f"The script {script} does not exist.")
    if ranks < 1:
        raise InputError(f"`ranks` must be 1 or more; got {ranks}.")
    if (mpiexec := find_mpiexec()) is None:
        raise DeviceError("There is no mpiexec here; `pip install mpi4py mpich` brings one.")
    command = [mpiexec, "-n", str(ranks), sys.executable, os.fspath(as_path(script))]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*command, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
    ) as job:
        try:
            printed, errors = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise RunError(f"{script} did not finish within {timeout} s.") from None
        finally:
            job.terminate()  # mpiexec passes this on to its ranks, as it could not a kill
    if job.returncode:
        raise RunError(f"{script} failed on {ranks} ranks:\n{(errors or printed)[-4000:].strip()}")
    return printed
