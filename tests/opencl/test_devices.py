"""Finding devices, and the cache of built programs."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.support import require
from workbench.backends.opencl import device as device_module
from workbench.backends.opencl import discovery, programs
from workbench.backends.opencl.discovery import choose_device, list_devices
from workbench.backends.opencl.programs import BuildError, ProgramCache, Source
from workbench.cli.main import main
from workbench.ir import DeviceError, InputError


def doubling():
    x = wb.parameter("x", "f32", (3,))
    return wb.Graph([x], [x * 2])


@pytest.fixture
def machine(monkeypatch):
    """Made-up devices, each of which is really the one at hand."""
    real = choose_device()

    def device(name, kind, is_intel=False, platform="Vendor"):
        return dataclasses.replace(real, name=name, kind=kind, is_intel=is_intel, platform=platform)

    found = [
        device("Portable core", "cpu", platform="Portable Computing Language"),
        device("Xeon", "cpu", True),
        device("GeForce", "gpu"),
        device("Arc", "gpu", True),
    ]
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr(discovery, "_discover", lambda: sorted(found, key=discovery._preference))
    return found


def test_an_intel_gpu_comes_first_then_other_gpus_then_cpus(machine):
    assert [each.name for each in list_devices()] == ["Arc", "GeForce", "Xeon", "Portable core"]


def test_a_device_that_fails_the_test_kernel_is_passed_over(machine, monkeypatch):
    monkeypatch.setattr(discovery, "why_unusable", lambda d: "broken" if d.kind == "gpu" else None)
    assert choose_device().name == "Xeon"
    with pytest.raises(DeviceError, match=r"GeForce.*broken"):
        choose_device("gpu")


@pytest.mark.parametrize(
    ("wanted", "name"), [(1, "GeForce"), ("2", "Xeon"), ("cpu", "Xeon"), ("pocl", "Portable core")]
)
def test_an_argument_chooses_the_device(machine, wanted, name):
    assert choose_device(wanted).name == name


def test_the_environment_chooses_unless_an_argument_does(machine, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", "vendor:geforce")
    assert (choose_device().name, choose_device("xeon").name) == ("GeForce", "Xeon")
    monkeypatch.setenv("PYOPENCL_CTX", "9")
    with pytest.raises(DeviceError, match=r"PYOPENCL_CTX='9'(.|\n)*0: Arc"):
        choose_device()


def test_with_no_device_the_message_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "_discover", tuple)
    with pytest.raises(DeviceError, match=r"No OpenCL device.*install"):
        wb.compile(doubling())
    assert wb.compile(doubling(), "interpreter")([1, 2, 3])[0].tolist() == [2, 4, 6]
    assert main(["devices"]) == 1
    assert "install" in capsys.readouterr().err


def test_a_target_must_exist_and_fit_the_device():
    with pytest.raises(InputError, match="Did you mean 'intel-gpu'"):
        wb.compile(doubling(), target="intelgpu")
    plain = dataclasses.replace(choose_device(), extensions=frozenset())
    with pytest.raises(DeviceError, match="needs cl_intel_subgroups"):
        wb.compile(doubling(), device=plain, target="intel-gpu")


def test_the_devices_command_marks_the_device_in_use(capsys):
    assert main(["devices"]) == 0
    chosen = choose_device()
    assert f"* {list_devices().index(chosen)}: {chosen}" in capsys.readouterr().out


def test_a_forked_child_gets_an_error_and_not_a_hang(monkeypatch):
    executable = wb.compile(doubling())
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="spawn"):
        patch.setattr(device_module.os, "getpid", lambda: -1)
        executable([1, 2, 3])


def test_a_home_folder_that_cannot_be_written_does_no_harm(tmp_path):
    (tmp_path / "file").write_text("")
    script = (
        "import workbench as wb; x = wb.parameter('x', 'f32', (2,));"
        "print(wb.compile(wb.Graph([x], [x + 1]))([1, 2])[0])"
    )
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "file" / "cache")}
    environment["POCL_CACHE_DIR"] = str(tmp_path / "pocl")
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.strip() == b"[2. 3.]", done.stderr


def filling(number):
    text = f"""
#define NUMBER {number}
typedef int Number;
constant int table[] = {{NUMBER}};
static inline __attribute__((always_inline)) Number helper(void) {{ return table[0]; }}
kernel void fill(global int *y) {{ y[0] = helper(); }}
"""
    return Source(text, "fill")


def results(cache, device, sources):
    values, session = [], device.session
    for kernel in cache.kernels(sources):
        buffer, value = cl.Buffer(session.context, cl.mem_flags.WRITE_ONLY, 4), np.zeros(1, "i4")
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(session.queue, kernel, (1,), None)
        cl.enqueue_copy(session.queue, value, buffer)
        values.append(int(value[0]))
    return values


@pytest.fixture
def caching_device(tmp_path, monkeypatch):
    found = [d for d in list_devices() if not programs.has_src_build_cache(d.handle)]
    device = choose_device(require(found, "a driver that keeps no cache of its own")[0])
    monkeypatch.setattr(programs, "cache_folder", lambda: tmp_path)
    return device


def test_kernels_with_the_same_names_share_one_stored_program(caching_device, tmp_path):
    sources = [filling(1), filling(2), filling(1)]
    cache = ProgramCache(caching_device.session.context)
    assert results(cache, caching_device, sources) == [1, 2, 1]
    [stored] = tmp_path.iterdir()
    assert (cache.built_count, stored.read_bytes()[:26]) == (2, b"graph-workbench program 1\n")
    inode = stored.stat().st_ino
    assert results(ProgramCache(caching_device.session.context), caching_device, sources) == [
        1,
        2,
        1,
    ]
    assert stored.stat().st_ino == inode


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[:98:-1]])
def test_a_damaged_program_is_built_again(caching_device, tmp_path, damage):
    ProgramCache(caching_device.session.context).kernels([filling(3)])
    [stored] = tmp_path.iterdir()
    damaged = damage(stored.read_bytes())
    stored.write_bytes(damaged)
    assert results(ProgramCache(caching_device.session.context), caching_device, [filling(3)]) == [
        3
    ]
    assert stored.read_bytes() != damaged


def test_the_stored_programs_stay_within_their_bound(caching_device, tmp_path, monkeypatch):
    cache = ProgramCache(caching_device.session.context)
    cache.kernels([filling(4)])
    [first] = tmp_path.iterdir()
    monkeypatch.setattr(programs, "_MOST_BYTES_ON_DISK", first.stat().st_size * 3 // 2)
    cache.kernels([filling(5)])
    assert len(list(tmp_path.iterdir())) == 1
    assert not first.exists()


def test_one_broken_kernel_among_many_is_the_one_named():
    broken = Source("kernel void broken(global int *y) {\n y[0] = missing; }", "broken")
    with pytest.raises(BuildError, match=r"broken did not build(.|\n)*:2:"):
        choose_device().session.programs.kernels([filling(6), broken])
