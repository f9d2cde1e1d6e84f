import numpy as np
import pytest

import workbench as wb
from tests.support import DATA
from workbench import ops
from workbench.analysis import valid_inputs


def shapes_for(*build, **options):
    parameters = [wb.parameter(f"x{n}", "f32", shape) for n, shape in enumerate(build[1:])]
    graph = wb.Graph(parameters, [build[0](*parameters)])
    return [x.shape for x in valid_inputs(graph, **options)]


def test_a_forced_extent_is_found_and_the_others_stay_low():
    (shape,) = shapes_for(lambda x: x @ np.ones((771, 2), "f4"), ("batch", "length", "width"))
    assert shape == (2, 16, 771)


def test_two_forced_extents_of_one_op():
    table = np.ones((1, 5, 7), "f4")
    assert shapes_for(lambda x: ops.concat([x, table], 0), ("n", "a", "b")) == [(2, 5, 7)]


def test_the_sides_of_an_image_that_its_position_table_forces():
    def patches(x):
        tiles = ops.convolution(x, np.ones((2, 3, 14, 14), "f4"), strides=14)
        return tiles.reshape(1, 2, -1) + np.ones(81, "f4")

    assert shapes_for(patches, (1, 3, "h", "w")) == [(1, 3, 126, 126)]


def test_a_signal_is_long_enough_for_its_filter():
    ((*_, length),) = shapes_for(
        lambda x: ops.convolution(x, np.ones((1, 1, 400), "f4")), (1, 1, "length")
    )
    assert length == 400


def test_the_users_extent_stays_and_the_rest_follow():
    found = shapes_for(
        lambda a, b, mask: ops.concat([a, b], 0) * mask, ("a",), ("b",), ("all",), extents={"a": 90}
    )
    assert found == [(90,), (2,), (92,)]


@pytest.mark.parametrize("make", [valid_inputs, wb.random_inputs])
def test_many_free_axes_stay_small(make):
    (x,) = make(wb.load(DATA / "faults" / "check_memory.onnx"))
    assert x.nbytes <= 2**21 and min(x.shape[1:]) >= 2


def test_nine_free_axes_are_checked_and_run():
    graph = wb.load(DATA / "faults" / "check_memory.onnx")
    recorded = np.load(DATA / "faults" / "check_memory.npz")
    for backend in ("interpreter", "opencl"):
        (y,) = wb.compile(graph, backend, check=True)(recorded["in_0"])
        np.testing.assert_array_equal(y, recorded["out_0"])
