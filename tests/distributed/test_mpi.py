import subprocess
import sys

import pytest

import workbench as wb
from workbench import distributed

JOIN = """
import sys
import numpy as np
import workbench as wb
world = wb.distributed.init()
"""


def test_collectives_run_on_real_ranks_and_show_in_the_profile(job):
    lines = job(
        JOIN
        + """
x = wb.parameter("x", "f32", (2,))
total = wb.ops.all_reduce(x * 2)
exe = wb.compile(wb.Graph([x], [total + 1, wb.ops.broadcast_distributed(x, 1, after=[total])]))
mine = np.float32([1, 10]) * (world.rank + 1)
talks = [c.op for c in exe.profile(mine, iterations=1).counters if c.kind == "communication"]
sys.stdout.write(f"{world} {[y.tolist() for y in exe(mine)]} {talks}\\n")
"""
    )
    result = "[[7.0, 61.0], [2.0, 20.0]] ['AllReduce', 'BroadcastDistributed']"
    assert lines == [f"Rank 0 of 2 {result}", f"Rank 1 of 2 {result}"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise ValueError('bad shard')", "Rank 1 ends the job: ValueError: bad shard"),
        ("sys.exit(0)", "but rank 1 has ended"),
        ("world.all_reduce(np.ones(3))", "of (8|24) bytes, but rank . is in a sum of (8|24) bytes"),
    ],
)
def test_one_failing_rank_ends_the_job_with_its_message(job, fault, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        job(JOIN + f"if world.rank == 1: {fault}\nworld.all_reduce(np.ones(1))")


@pytest.mark.parametrize(("start", "finalized"), [("MPI.Init()", False), ("", True)])
def test_only_an_mpi_that_we_started_is_finalized(job, start, finalized):
    script = f"""
import atexit, sys, mpi4py
mpi4py.rc(initialize=False, finalize=False)
from mpi4py import MPI
@atexit.register
def last():
    sys.stdout.write(f"{{MPI.Is_finalized()}}\\n")
    MPI.Is_finalized() or MPI.Finalize()
{start}
"""
    assert job(script + JOIN) == [str(finalized)] * 2


def test_with_no_mpi_there_is_one_rank():
    world = distributed.init()
    assert (world.rank, world.size) == (0, 1)


def test_a_rank_of_a_job_never_trains_alone_in_silence(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    script = "import sys; sys.modules['mpi4py'] = None" + JOIN
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "one of a job's ranks, but MPI does not load" in finished.stderr


def test_the_job_goes_on_after_errors_that_the_ranks_catch_and_then_ends(job):
    script = """
def attempt(action, *arguments):
    try:
        return action(*arguments).tolist()
    except wb.WorkbenchError as error:
        return str(error).partition(", but ")[2]

said = [attempt(world.all_reduce, np.ones(1, "f4" if world.rank else "i4"))]
said += [attempt(world.broadcast, np.ones(1), world.rank), attempt(world.all_reduce, np.ones(1))]
if world.rank:
    said += [attempt(world.all_reduce, np.ones(1)) for _ in range(2)]
    print(*said, sep="\\n")
"""
    assert job(JOIN + script) == [
        "[2.0]",
        *["rank 0 has ended"] * 2,
        "rank 0 is in a broadcast of 8 bytes with another element type or root",
        "rank 0 is in a sum of 4 bytes with another element type or root",
    ]
