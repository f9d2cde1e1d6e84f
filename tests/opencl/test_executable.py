import dataclasses
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import assert_agrees, device_as
from workbench import ops
from workbench.backends.opencl import OpenCLBackend
from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.codegen.tensors import Storage
from workbench.backends.opencl.plan.slots import assign_slots
from workbench.ir import DeviceError, InputError, RunError

WEIGHTS = np.random.default_rng(1).standard_normal((4, 24, 24)).astype(np.float32) / 4


def layers(rows):
    x = hidden = wb.parameter("x", "f32", (rows, 24))
    for number, weights in enumerate(WEIGHTS):
        hidden = ops.tanh(ops.matmul(hidden, weights, name=f"layer{number}") + 1)
    return wb.Graph([x], [hidden])


def expected(x):
    for weights in WEIGHTS:
        x = np.tanh(x @ weights + 1)
    return x


def data(rows):
    return np.random.default_rng(rows).standard_normal((rows, 24)).astype(np.float32)


def attention_block():
    x, ids = wb.parameter("x", "f32", ("batch", "seq", 24)), wb.parameter("ids", "i64", ("seq",))
    embedded = ops.layer_norm(x + ops.gather(WEIGHTS[0], ids), WEIGHTS[0, 0], WEIGHTS[0, 1])
    q, k, v = (
        (embedded @ weights).reshape("batch", "seq", 3, 8).transpose(0, 2, 1, 3)
        for weights in WEIGHTS[1:]
    )
    length = ops.shape_of(ids)[0]
    positions = ops.Iota()(length)
    scores = q @ k.transpose(0, 1, 3, 2) / ops.sqrt(length.astype("f32"))
    masked = ops.select(positions[:, None] >= positions, scores, np.float32(-np.inf))
    mixed = (ops.softmax(masked) @ v).transpose(0, 2, 1, 3).reshape("batch", "seq", 24)
    return wb.Graph([x, ids], [ops.concat([mixed, x], 1), mixed.mean(1)])


@pytest.mark.parametrize("target", [None, "portable"])
def test_new_sequence_lengths_build_no_kernels(target, rng):
    executable = wb.compile(attention_block(), target=target)
    programs = executable.device.session.programs
    for count, length in enumerate([5, 40, *rng.permutation(np.arange(2, 100))[:30].tolist()]):
        arrays = [rng.standard_normal((2, length, 24), np.float32), rng.integers(0, 24, length)]
        before = programs.built_count
        assert_agrees(executable, arrays, 1e-4)
        assert count < 2 or programs.built_count == before, length
    assert executable.host_nodes == []


def test_weights_are_uploaded_once_for_all_plans():
    executable = wb.compile(layers("n"), target="portable")
    for rows in [*range(40), 3, 0]:
        np.testing.assert_allclose(executable(data(rows))[0], expected(data(rows)), atol=1e-5)
    assert executable.plan_count > 1
    assert executable.constant_bytes < 2 * WEIGHTS.nbytes


def test_a_gpu_does_not_fill_with_spare_buffers_of_every_size():
    device = dataclasses.replace(device_as("gpu"), memory_bytes=1 << 20)
    x = wb.parameter("x", "f32", ("rows", 24))
    executable = wb.compile(wb.Graph([x], [-x]), device=device, target="portable")
    for rows in range(100, 1000, 20):
        np.testing.assert_array_equal(executable(data(rows))[0], -data(rows))
        recycler = device.session.recycler
        assert recycler.managed_bytes - recycler.active_bytes < device.memory_bytes / 2


def test_an_input_past_the_largest_buffer_is_refused_by_its_type():
    device = dataclasses.replace(device_as("gpu"), max_buffer_bytes=4096)
    x = wb.parameter("x", "f32", ("rows", 24))
    with pytest.raises(DeviceError, match=r"f32\[99, 24\] does not fit"):
        wb.compile(wb.Graph([x], [x.sum()]), device=device)(data(99))


def test_kernels_are_listed_before_any_call_and_each_builds_alone():
    import pyopencl as cl

    executable = wb.compile(layers("n"))
    assert [f"layer{n}" in kernel.origins for n, kernel in enumerate(executable.kernels)] == [
        True
    ] * 4
    kernel = executable.kernels[0]
    program = cl.Program(executable.device.session.context, kernel.source).build("-w")
    assert [each.function_name for each in program.all_kernels()] == [kernel.name]


def test_shapes_given_as_inputs_are_followed_and_checked():
    x, shape = wb.parameter("x", "f32", (6, 4)), wb.parameter("shape", "i64", (2,))
    executable = wb.compile(wb.Graph([x, shape], [ops.Reshape()(x + 1, shape * 1, name="r").T]))
    array = np.arange(24, dtype=np.float32).reshape(6, 4)
    for extents in ([2, 12], [8, -1], [2, 12]):
        np.testing.assert_array_equal(executable(array, extents)[0], (array + 1).reshape(extents).T)
    with pytest.raises(RunError, match="Reshape"):
        executable(array, [5, 5])


def test_extents_that_turn_out_not_to_match_raise_before_any_launch():
    a, b = wb.parameter("a", "f32", ("m",)), wb.parameter("b", "f32", ("n",))
    executable = wb.compile(wb.Graph([a, b], [a + b]))
    assert executable([1.0, 2.0], [10.0])[0].tolist() == [11, 12]
    with pytest.raises(RunError, match="Add"):
        executable([1.0, 2.0], [1.0, 2.0, 3.0])


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_outputs_are_new_arrays_whatever_they_repeat(kind):
    x = wb.parameter("x", "f32", (4, 8))
    y = x + 1
    outputs = [x, y, y, y.reshape(-1), y[:2], wb.ops.constant(np.ones(3)), ops.shape_of(x)]
    executable = wb.compile(wb.Graph([x], outputs), device=device_as(kind), optimize=False)
    array = np.zeros((4, 8), np.float32)
    arrays = [array, *executable(array), *executable(array)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(each.flags.writeable and each.flags.c_contiguous for each in arrays)
    assert_agrees(executable, [array])


def test_strided_read_only_and_misaligned_inputs():
    executable = wb.compile(layers(5))
    fixed = data(5)
    fixed.flags.writeable = False
    shifted = np.zeros(121, np.float32)[1:].reshape(5, 24)
    shifted[...] = fixed
    for array in (fixed, np.asfortranarray(fixed), shifted):
        np.testing.assert_allclose(executable(array)[0], expected(fixed), atol=1e-5)


def test_threads_share_an_executable():
    executable = wb.compile(layers("n"))
    lengths = [1 + 7 * n % 23 for n in range(120)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda rows: executable(data(rows))[0], lengths)
    for rows, result in zip(lengths, results, strict=True):
        np.testing.assert_allclose(result, expected(data(rows)), atol=1e-5)


def test_counters_cover_every_kernel_and_temporaries_take_turns():
    executable = wb.compile(layers(64), target="portable")
    profile = executable.profile(data(64), iterations=2)
    kernels = [counter for counter in profile.counters if counter.kind == "kernel"]
    assert [counter.node for counter in kernels] == [k.node.id for k in executable.kernels]
    assert all(c.time.median > 0 and c.flops == 64 * 24 * (2 * 24 + 2) for c in kernels)
    assert len(profile.buffers) == 3
    assert max(use.offset + use.size for use in profile.buffers) == 2 * 64 * 24 * 4
    assert all(profile.runs[0][use.first].node == use.node for use in profile.buffers)


def test_live_storages_never_share_a_slot(rng):
    storages = [Storage(int(size)) for size in rng.integers(1, 1000, 200)]
    uses = [[storages[i], *rng.choice(storages[max(i - 6, 0) : i + 1], 2)] for i in range(200)]
    slot_of, sizes = assign_slots(uses, Bindings())
    spans = {s: [time for time, used in enumerate(uses) if s in used] for s in storages}
    for time in range(200):
        live = [slot_of[s] for s, span in spans.items() if span[0] <= time <= span[-1]]
        assert len(live) == len(set(live))
    assert all(sizes[slot_of[storage]] >= storage.nbytes for storage in storages)
    assert len(sizes) <= 7


def test_every_stored_value_can_be_read_back():
    executable, seen = wb.compile(layers(5)), {}
    executable.run_observed([data(5)], seen.__setitem__)
    assert len(seen) == 4
    np.testing.assert_allclose(
        next(iter(seen.values())), np.tanh(data(5) @ WEIGHTS[0] + 1), atol=1e-5
    )


@pytest.mark.parametrize("limit", ["max_buffer_bytes", "memory_bytes"])
def test_a_plan_larger_than_the_device_is_refused(limit):
    small = dataclasses.replace(device_as("cpu"), **{limit: 2**20})
    with pytest.raises(DeviceError, match=r"needs .*MiB.* 1\.0 MiB"):
        wb.compile(layers(2**16), device=small)


def test_release_frees_the_device_and_refuses_calls():
    executable = wb.compile(layers(5))
    stage = weakref.ref(next(executable.placed.runners))
    executable.release()
    assert stage() is None
    with pytest.raises(InputError, match="released"):
        executable(data(5))


def test_a_saved_executable_runs_again_without_passes(tmp_path):
    executable = wb.compile(layers("n"), target="portable")
    wb.save(executable, tmp_path / "layers.wbg")
    loaded = wb.load_executable(tmp_path / "layers.wbg")
    assert (loaded.target, len(loaded.trace.steps)) == ("portable", len(executable.trace.steps))
    np.testing.assert_allclose(loaded(data(3))[0], expected(data(3)), atol=1e-5)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
class TestDeviceTensors:
    def test_weights_are_updated_in_place_with_two_buffers(self, kind):
        w, step = wb.parameter("w", "f32", (3, 3)), wb.parameter("step", "f32", ())
        backend = OpenCLBackend(device_as(kind), "portable")
        executable = wb.compile(wb.Graph([w, step], [w.T - step, w.sum()]), backend)
        weights, rate, total = (backend.tensor("f32", shape) for shape in ((3, 3), (), ()))
        wanted, buffers = np.arange(9, dtype=np.float32).reshape(3, 3), set()
        weights.write(wanted)
        rate.write(0.5)
        for _ in range(5):
            executable.call([weights, total], [weights, rate])
            assert total.read() == wanted.sum()
            wanted = wanted.T - 0.5
            buffers.add(weights.data.allocation)
        np.testing.assert_array_equal(weights.read(), wanted)
        assert len(buffers) == 2

    def test_dynamic_tensors_and_the_callers_own_memory(self, kind):
        backend = OpenCLBackend(device_as(kind), "portable")
        executable = wb.compile(layers("n"), backend)
        result = backend.tensor("f32")
        for rows in (3, 9):
            executable.call([result], [backend.wrap(data(rows))])
            np.testing.assert_allclose(result.read(), expected(data(rows)), atol=1e-5)
        mine = np.zeros((9, 24), np.float32)
        executable.call([backend.wrap(mine)], [result])
        np.testing.assert_allclose(mine, expected(expected(data(9))), atol=1e-5)
        with pytest.raises(InputError, match="cannot hold"):
            executable.call([backend.tensor("f32", (2, 24))], [result])

    def test_outputs_that_are_other_inputs_swap(self, kind):
        a, b = (wb.parameter(name, "i32", (2,)) for name in "ab")
        backend = OpenCLBackend(device_as(kind), "portable")
        first, second = backend.tensor("i32", (2,)), backend.tensor("i32", (2,))
        first.write([1, 2])
        wb.compile(wb.Graph([a, b], [b, a]), backend).call([first, second], [first, second])
        assert (first.read().tolist(), second.read().tolist()) == ([0, 0], [1, 2])
