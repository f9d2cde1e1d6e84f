"""A tensor with a reserve, given as an input and as an output, grows in place."""

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import device_as
from workbench import ops
from workbench.backends.opencl import OpenCLBackend, Site, kernel
from workbench.backends.opencl.codegen.elementwise import copy_launch
from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.ir import InputError, Op, RunError

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4) / 8


def cache_graph():
    """Appends a row of the table for each id, and reads both the past and the present."""
    past = wb.parameter("past", "f32", (2, "past", 4))
    ids = wb.parameter("ids", "i64", (2, "new"))
    present = ops.concat([past, ops.gather(TABLE, ids)], 1)
    return wb.Graph([past, ids], [present, present.sum(1) - 2 * past.sum(1)])


class Cache:
    """The graph on tensors, beside what NumPy makes of the same calls."""

    def __init__(self, backend, reserve=16):
        self.backend, self.exe = backend, wb.compile(cache_graph(), backend)
        self.past = backend.tensor("f32", (2, 0, 4), reserve={1: reserve})
        self.ids, self.sums = backend.tensor("i64"), backend.tensor("f32")
        self.tensors = [self.past, self.sums], [self.past, self.ids]
        self.expected = np.zeros((2, 0, 4), np.float32)
        self._rng = np.random.default_rng(0)

    def append(self, count):
        self.ids.write(ids := self._rng.integers(0, 10, (2, count)))
        self.exe.call(*self.tensors)
        before, self.expected = self.expected, np.concatenate([self.expected, TABLE[ids]], 1)
        np.testing.assert_array_equal(self.past.read(), self.expected)
        np.testing.assert_array_equal(self.sums.read(), self.expected.sum(1) - 2 * before.sum(1))

    def truncate(self, length):
        self.past.truncate(1, length)
        self.expected = self.expected[:, :length]

    @property
    def copies(self):
        return sum(each.name == "concat" for each in self.exe.kernels)


@pytest.fixture(params=["cpu", "gpu", "integrated"])
def backend(request):
    return OpenCLBackend(device_as(request.param), "portable")


def test_only_the_new_rows_are_written_up_to_the_whole_reserve(backend):
    cache = Cache(backend)
    allocation = cache.past.data.allocation
    for count in 3, 1, 2:
        cache.append(count)
    plans = cache.exe.plan_count
    for _ in range(10):
        cache.append(1)
    assert cache.past.shape == (2, 16, 4)
    assert (cache.copies, cache.exe.plan_count) == (1, plans)
    assert cache.past.data.allocation is allocation


def test_an_outgrown_reserve_moves_rarely(backend):
    cache, allocations = Cache(backend, reserve=4), set()
    for count in [2, 9, 30, *[1] * 60]:
        cache.append(count)
        allocations.add(cache.past.data.allocation)
        assert cache.copies == 1
    assert len(allocations) <= 5


@pytest.mark.parametrize("name", ["opencl", "interpreter", "hybrid", "onnxruntime"])
def test_every_backend_grows_and_truncates(name):
    cache = Cache(wb.create_backend(name))
    for count, kept in (5, 3), (2, 5), (1, 0), (4, 4):
        cache.append(count)
        cache.truncate(kept)
        np.testing.assert_array_equal(cache.past.read(), cache.expected)


def test_a_failed_call_leaves_the_tensor_as_it_was(backend):
    cache = Cache(backend)
    cache.append(3)
    cache.append(1)
    cache.ids.write([[1], [99]])
    with pytest.raises(RunError, match="out of range"):
        cache.exe.call(*cache.tensors)
    np.testing.assert_array_equal(cache.past.read(), cache.expected)
    cache.append(1)


def test_a_profile_runs_in_place_and_changes_no_tensor():
    cache = Cache(wb.create_backend("opencl"))
    cache.append(9)
    sums = cache.sums.read()
    cache.ids.write([[1], [2]])
    profile = cache.exe.profile_call(*cache.tensors, iterations=2)
    [joined] = [each for each in profile.counters if each.name == "concat"]
    assert joined.bytes == 2 * TABLE[:2].nbytes  # the new rows, read and written
    np.testing.assert_array_equal(cache.past.read(), cache.expected)
    np.testing.assert_array_equal(cache.sums.read(), sums)
    cache.append(1)


def test_a_reserved_tensor_that_is_not_donated_is_only_read(backend):
    cache = Cache(backend)
    cache.append(3)
    other = backend.tensor("f32", (2, 0, 4), reserve={1: 8})
    cache.exe.call([other, cache.sums], [cache.past, cache.ids])
    np.testing.assert_array_equal(other.read(), np.tile(cache.expected, (1, 2, 1)))
    np.testing.assert_array_equal(cache.past.read(), cache.expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_one_tensor_for_two_inputs_and_two_outputs(axis, rng):
    a, b = (wb.parameter(name, "f32", ("m", "n")) for name in "ab")
    backend = wb.create_backend("opencl")
    exe = wb.compile(
        wb.Graph([a, b], [ops.concat([a, b * 2], 0), ops.concat([b, -a], 0), a]), backend
    )
    state, old = backend.tensor("f32", ("m", "n"), reserve={axis: 9}), backend.tensor("f32")
    state.write(x := rng.standard_normal((2, 3), np.float32))
    for _ in range(3):
        exe.call([state, state, old], [state, state])
        np.testing.assert_array_equal(old.read(), x)
        np.testing.assert_array_equal(state.read(), x := np.concatenate([x, -x]))


@pytest.fixture
def replace_first():
    """An op that extends its operand by nothing, and overwrites its first row."""

    class ReplaceFirst(Op):
        extends = {0: 0}  # noqa: RUF012
        overwrites = True

        def infer(self, x, row):
            return x

        def evaluate(self, x, row):
            return np.concatenate([row, x[1:]])

    @kernel(ReplaceFirst, any_layout=True)
    def replace_first_row(op, site: Site):
        return copy_launch(site.inputs[1], site.extended(0).sliced(0, 0, 1), site.device)

    yield ReplaceFirst()
    del CANDIDATES[ReplaceFirst], Op.registry["ReplaceFirst"], Op.user_registry["ReplaceFirst"]


@pytest.mark.parametrize("reader", ["none", "same input", "same tensor"])
def test_an_op_that_overwrites_gets_the_buffer_only_as_its_one_reader(replace_first, reader):
    x, other = (wb.parameter(name, "f32", ("n", 4)) for name in ("x", "other"))
    y = replace_first(x, TABLE[9:])
    backend = wb.create_backend("opencl")
    graph = wb.Graph([x, other], [y, y + (x if reader == "same input" else other)])
    exe = wb.compile(graph, backend)
    state, twin = (backend.tensor("f32", (0, 4), reserve={0: 8}) for _ in range(2))
    for tensor in state, twin:
        tensor.write(TABLE[:3])
    allocation, sums = state.data.allocation, backend.tensor("f32")
    exe.call([state, sums], [state, state if reader == "same tensor" else twin])
    np.testing.assert_array_equal(state.read(), TABLE[[9, 1, 2]])
    np.testing.assert_array_equal(sums.read(), TABLE[[9, 1, 2]] + TABLE[:3])
    assert (state.data.allocation is allocation) == (reader == "none")


def test_a_plain_call_changes_neither_its_inputs_nor_earlier_results():
    exe, results = wb.compile(cache_graph()), [np.zeros((2, 0, 4), np.float32)]
    for id in range(6):
        results.append(exe(results[-1], [[id], [id]])[0])
        exe(results[-2], [[9], [9]])
    for count, result in enumerate(results):
        np.testing.assert_array_equal(result, np.stack([TABLE[:count]] * 2))


@pytest.mark.parametrize(
    ("shape", "reserve", "complaint"),
    [
        ((2, 0), {2: 8}, "has no axis 2"),
        ((2, 0), {1: -1}, "from 0 up"),
        ((2, 0), {0: 4, 1: 4}, "one axis"),
        ((2, 0), 8, "one axis"),
        (None, {0: 4}, "needs a shape"),
    ],
)
def test_a_bad_reserve(shape, reserve, complaint):
    with pytest.raises(InputError, match=complaint):
        wb.create_backend("interpreter").tensor("f32", shape, reserve)


def test_truncating_any_dynamic_axis():
    tensor = wb.create_backend("opencl").tensor("f32", ("rows", 4), reserve={0: 12})
    with pytest.raises(InputError, match="Nothing has been written"):
        tensor.truncate(0, 0)
    tensor.write(TABLE)
    with pytest.raises(InputError, match="has 10 entries; cannot keep 11"):
        tensor.truncate(0, 11)
    with pytest.raises(InputError, match="cannot hold"):
        tensor.truncate(1, 2)
    free = wb.create_backend("opencl").tensor("f32")
    free.write(TABLE)
    free.truncate(-1, 3)
    np.testing.assert_array_equal(free.read(), TABLE[:, :3])
