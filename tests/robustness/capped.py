"""A process with caps on memory and processor time, for input that must be refused quickly."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest

resource = pytest.importorskip("resource")

MOST_BYTES = 2**30
MOST_SECONDS = 10


def capped_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _cap_memory)


def run_capped(process, function, *arguments):
    """What the function returns or raises. Past the cap on time, the process dies."""
    return process.submit(_timed, function, *arguments).result()


def renew_time_cap():
    _lower(resource.RLIMIT_CPU, int(time.process_time()) + MOST_SECONDS)


def _timed(function, *arguments):
    renew_time_cap()
    return function(*arguments)


def _cap_memory():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each of its threads would reserve memory
    import workbench.formats.onnx  # noqa: F401

    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_AS, psutil.Process().memory_info().vms + MOST_BYTES)


def _lower(kind, limit):
    resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
