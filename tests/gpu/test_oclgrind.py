"""Oclgrind, a checking OpenCL 1.2 simulator, finds no race and no bad access."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest

from tests.support import require


def oclgrind(tmp_path, *arguments, options=""):
    """The kernels that ran, and Oclgrind's complaints."""
    log = tmp_path / "oclgrind.log"
    command = [require(shutil.which("oclgrind"), "oclgrind"), "--data-races", "--uniform-writes"]
    # Oclgrind 21.10 does not know the marker that LLVM leaves of an inlined `restrict`.
    command += ["--build-options", f"-cl-std=CL1.2 -Drestrict= {options}", "--log", log]
    done = subprocess.run(
        [*command, sys.executable, "-m", "tests.gpu.under_oclgrind", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), log.read_text()


def kernels_in(family):
    files = (resources.files("kernels_cl") / family).iterdir()
    return {f"{family}/{f.name}" for f in files if re.search("(kernel|KERNEL) void", f.read_text())}


@pytest.mark.parametrize(
    ("family", "kind"),
    [("gpu", "gpu"), ("portable", "gpu"), pytest.param("portable", "cpu", marks=pytest.mark.long)],
)
def test_no_race_and_no_bad_access(tmp_path, family, kind):
    ran, complaints = oclgrind(tmp_path, family, kind)
    assert complaints == ""
    assert kernels_in(family) - set(ran) == set()


@pytest.mark.parametrize("gpu", ["dg2", pytest.param("pvc", marks=pytest.mark.long)])
def test_the_addresses_of_the_kernels_on_matrix_units(tmp_path, gpu):
    header = Path(__file__).with_name("sub_group_addresses.h")
    ran, complaints = oclgrind(tmp_path, "intel-gpu", gpu, options=f"-include {header}")
    assert complaints == ""
    names = "matrix_product", "attention_dpas", "attention_sub_group"
    assert set(ran) >= {"gpu/block_product.cl", *(f"intel_gpu/{name}.cl" for name in names)}


def test_a_race_and_a_stray_write_would_be_noticed(tmp_path):
    _, complaints = oclgrind(tmp_path)
    assert "data race" in complaints and "Invalid write" in complaints
