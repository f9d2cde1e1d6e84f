import numpy as np
import pytest

import workbench as wb


@pytest.fixture(scope="module")
def scale():
    x, count = wb.parameter("x", "f32", ("n", 2)), wb.parameter("count", "i32", ("n", 1))
    return wb.compile(wb.Graph([x, count], [x * count.astype("f32"), x]), "interpreter")


class TorchLike:
    """Like a torch tensor that needs gradients, it gives its data only once detached."""

    def detach(self):
        return np.float32([[1, 2]])


class TorchBfloat16:
    dtype = "torch.bfloat16"

    def detach(self):
        return self

    def float(self):
        return np.float32([[1, 2]])


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2]],
        np.float64([[1, 2]]),
        np.float32([[1, 0, 2]])[:, ::2],
        np.broadcast_to(np.float32([1, 2]), (1, 2)),
        np.array([[1, 2]], ">f4"),
        TorchLike(),
        TorchBfloat16(),
    ],
)
def test_ordinary_data_is_taken(scale, x):
    for result in (scale(x, np.int64([[3]])), scale({"count": [[3]], "x": x})):
        np.testing.assert_array_equal(result[0], np.float32([[3, 6]]), strict=True)


def test_outputs_are_new_arrays(scale):
    x = np.float32([[1, 2]])
    assert not np.shares_memory(scale(x, [[1]])[1], x)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([[[1, 2]]], r"takes 2 inputs \(x, count\), but got 1"),
        ([[[1, 2, 3]], [[1]]], r"'x' has shape \[1, 3\], but it is f32\[n, 2\]"),
        ([[1, 2], [[1]]], r"'x' has shape \[2\]"),
        ([[[1, 2]], [[1], [2]]], "'x' has n = 1"),
        ([[[1, 2]], np.float32([[1]])], "'count' takes i32"),
        ([np.int64([[1, 2]]), [[1]]], "'x' takes f32"),
        ([[[1, 2]], np.int64([[2**40]])], "do not fit"),
        ([[["a", "b"]], [[1]]], "not an array of numbers"),
        ([{"x": [[1, 2]], "cuont": [[1]]}], "Did you mean 'count'"),
        ([{"x": [[1, 2]]}], "missing: 'count'"),
    ],
)
def test_wrong_inputs_are_named(scale, inputs, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        scale(*inputs)


def test_inputs_that_share_a_symbol_by_mistake_can_be_set_free(tmp_path):
    a, b = (wb.parameter(name, "f32", ("n",)) for name in "ab")
    wb.save(wb.Graph([a, b], [wb.ops.concat([a, b])]), path := tmp_path / "joined.onnx")
    with pytest.raises(wb.WorkbenchError, match="give `load` the shapes"):
        wb.compile(wb.load(path), "interpreter")([1], [2, 3])
    freed = wb.load(path, shapes={"a": (None,), "b": (None,)})
    assert wb.compile(freed, "interpreter")([1], [2, 3])[0].tolist() == [1, 2, 3]


def test_a_misspelt_extent_is_named(scale):
    with pytest.raises(wb.WorkbenchError, match="extent 'm'.*'n'"):
        wb.random_inputs(scale.graph, extents={"m": 3})


def test_a_fault_in_the_data_names_its_node():
    graph = wb.parse("at: i64[1]\npicked = Gather(f32([1, 2, 3]), at)")
    with pytest.raises(wb.WorkbenchError, match="'picked'.*index 3 is out of range"):
        wb.compile(graph, "interpreter")([3])
