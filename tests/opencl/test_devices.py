"""Finding devices, and the cache of built programs."""

import dataclasses
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.support import require
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver import discovery, programs
from workbench.backends.opencl.driver.discovery import choose_device, list_devices
from workbench.backends.opencl.driver.programs import BuildError, ProgramCache
from workbench.cache import settings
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


def test_the_environment_chooses_unless_an_argument_does(monkeypatch):
    best, last = list_devices()[0], list_devices()[-1]
    for platform in (last.platform.upper(), cl.get_platforms().index(last.handle.platform)):
        monkeypatch.setenv("PYOPENCL_CTX", f"{platform}:{last.name}")
        assert (choose_device(), choose_device(0)) == (last, best)
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    with pytest.raises(DeviceError, match=r"PYOPENCL_CTX='no such platform'(.|\n)*\n  0: "):
        choose_device()


def test_with_no_device_the_message_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "intel_runtime_library", lambda: None)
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
        patch.setattr(os, "getpid", lambda: -1)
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


def in_a_new_process(script):
    """`run(backend)` prints where a small graph ran, and what it gave."""
    start = """
import sys, workbench as wb
sys.modules["openvino_telemetry"] = None
def run(backend):
    x = wb.parameter("x", "f32", (2,))
    executable = wb.compile(wb.Graph([x], [x * 2]), backend)
    print(executable.device_name, executable([1, 2])[0])
"""
    environment = {key: value for key, value in os.environ.items() if key != "PYOPENCL_CTX"}
    environment.pop("OCL_ICD_FILENAMES", None)
    command = [sys.executable, "-c", start + script]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


needs_intel_runtime = pytest.mark.skipif(
    sys.platform != "linux" or not discovery.intel_runtime_library(),
    reason="it needs Intel's CPU runtime on Linux",
)


@needs_intel_runtime
@pytest.mark.parametrize("order", [("openvino", "opencl:cpu"), ("opencl:cpu", "openvino")])
def test_openvino_and_intels_runtime_work_in_either_order(order):
    done = in_a_new_process(f"for backend in {order} * 2: run(backend)")
    assert done.stdout.count("OpenVINO on CPU [2. 4.]") == 2, done.stderr
    assert done.stdout.count("(Intel(R) OpenCL) [2. 4.]") == 2, done.stderr


@needs_intel_runtime
def test_the_users_own_import_of_openvino_is_named_as_the_cause():
    require([each for each in list_devices() if discovery._is_pocl(each)], "PoCL")
    done = in_a_new_process("""
import openvino
from workbench.backends.opencl.driver.discovery import choose_device, position_of
print(position_of(choose_device("pocl")))
run("opencl:cpu")
run("opencl:intel(r) opencl:")
""")
    position, ran, *rest = done.stdout.splitlines()
    assert list_devices()[int(position)] == choose_device("pocl")
    if not rest:  # A later OpenVINO may bring a oneTBB that is new enough.
        assert "Portable" in ran
        cause = "OpenVINO was imported first.*libtbb"
        assert re.search(
            f"Warning: .*{cause}.*instead(.|\n)*DeviceError(.|\n)*{cause}", done.stderr
        )


@needs_intel_runtime
def test_an_earlier_use_of_pyopencl_is_named_as_the_cause(tmp_path):
    done = in_a_new_process(f"""
import contextlib, os, pyopencl
os.environ["OCL_ICD_VENDORS"] = {str(tmp_path)!r}
with contextlib.suppress(pyopencl.Error):
    pyopencl.get_platforms()
run("opencl")
""")
    assert re.search("No OpenCL device.*is installed.*used pyopencl earlier", done.stderr)


@pytest.mark.parametrize(
    ("platform", "name", "ticks_in_a_millisecond"),
    [
        ("Apple", "Apple M2 Pro", 24_000),
        ("Apple", "AMD Radeon Pro 5500M Compute Engine", 10**6),
        ("Portable Computing Language", "Apple M2 Pro", 10**6),
    ],
)
def test_event_times_are_in_the_drivers_own_ticks(
    platform, name, ticks_in_a_millisecond, monkeypatch
):
    times = SimpleNamespace(queued=0, start=5, end=5 + ticks_in_a_millisecond)
    monkeypatch.setattr(cl.Event, "profile", property(lambda event: times))
    device = dataclasses.replace(choose_device(), platform=platform, name=name)
    profile = wb.compile(doubling(), device=device).profile([1, 2, 3], iterations=1)
    [counter] = (each for each in profile.counters if each.kind == "kernel")
    assert counter.time.median == pytest.approx(1e-3)


def filling(number):
    text = f"""
#define NUMBER {number}
typedef int Number;
constant int table[] = {{NUMBER}};
static inline __attribute__((always_inline)) Number helper(void) {{ return table[0]; }}
kernel void fill(global int *y) {{ y[0] = helper(); }}
"""
    return KernelSource(text, "fill")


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
    monkeypatch.setattr(settings, "cache_folder", lambda: tmp_path)
    return device


def new_cache(device):
    return ProgramCache(device.session.context, device)


def test_kernels_with_the_same_names_share_one_stored_program(caching_device, tmp_path):
    sources = [filling(1), filling(2), filling(1)]
    cache = new_cache(caching_device)
    assert results(cache, caching_device, sources) == [1, 2, 1]
    [stored] = tmp_path.glob("programs/*")
    assert cache.built_count == 2
    inode = stored.stat().st_ino
    assert results(new_cache(caching_device), caching_device, sources) == [
        1,
        2,
        1,
    ]
    assert stored.stat().st_ino == inode


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[:98:-1]])
def test_a_damaged_program_is_built_again(caching_device, tmp_path, damage):
    new_cache(caching_device).kernels([filling(3)])
    [stored] = tmp_path.glob("programs/*")
    damaged = damage(stored.read_bytes())
    stored.write_bytes(damaged)
    assert results(new_cache(caching_device), caching_device, [filling(3)]) == [3]
    assert stored.read_bytes() != damaged


def test_the_stored_programs_stay_within_their_bound(caching_device, tmp_path, monkeypatch):
    cache = new_cache(caching_device)
    cache.kernels([filling(4)])
    [first] = tmp_path.glob("programs/*")
    monkeypatch.setenv("WORKBENCH_CACHE_SIZE", str(first.stat().st_size * 6))  # 1/4 is for programs
    cache.kernels([filling(5)])
    assert len(list(tmp_path.glob("programs/*"))) == 1
    assert not first.exists()


def test_one_broken_kernel_among_many_is_the_one_named():
    broken = KernelSource("kernel void broken(global int *y) {\n y[0] = missing; }", "broken")
    with pytest.raises(BuildError, match=r"broken did not build(.|\n)*:2:"):
        choose_device().session.programs.kernels([filling(6), broken])


def test_kernels_that_only_build_apart_run_with_a_warning():
    helper = "int helper() { return N; }\nkernel void fill(global int *y) { y[0] = helper(); }"
    sources = [KernelSource(helper.replace("N", n), "fill") for n in "78"]
    device = choose_device()
    with pytest.warns(UserWarning, match=r"not as one program(.|\n)*helper"):
        assert results(new_cache(device), device, sources) == [7, 8]


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_a_models_kernels_build_as_one_program(target):
    """If they do not, each is built alone, which is right but takes twice as long."""
    x = wb.parameter("x", "f32", (1, 16, 9, 9))
    pooled = wb.ops.avg_pool(x, 2, 1)
    outputs = [pooled.mean((2, 3)), wb.ops.sqrt(x) / x, *wb.ops.DynamicQuantize()(x)]
    executable = wb.compile(wb.Graph([x], outputs), target=target)
    sources = [kernel.version for kernel in executable.kernels]
    built = executable.device.session.programs._build(sources)
    assert len(sources) > 3 and len({id(program) for program, _ in built}) == 1
