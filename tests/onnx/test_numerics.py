"""Standard ops at the edges of their types, and seeded random ops."""

import numpy as np
import pytest
from onnx import TensorProto

import workbench as wb
from tests.onnx.models import assert_same, floats, model, oracle
from tests.support import interpret, require
from workbench import ops
from workbench.formats.onnx.read import opsets
from workbench.formats.onnx.registry import find_reader
from workbench.runtime.backend import backend_class

NAMES = {"f2": "float16", "f4": "float", "f8": "double", "i4": "int32", "i8": "int64"}


@pytest.fixture(params=["interpreter", "opencl"])
def backend(request):
    require(backend_class(request.param).devices(), "an OpenCL device")
    return request.param


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (np.float16([-1, -1, 1.001]), np.int32([2049, 4100, 2051])),
        (np.float32([-1, -1, -2, 0]), np.int64([2**24 + 1, 2**40, -3, -1])),
        (np.float16([60000, 1.001]), np.float32([0.9003, 7001.9])),
        (np.float32([1e30, 1.0000001]), np.float64([1.1, 2**27 + 0.5])),
        (np.int32([0, -1, 3]), np.int64([2**32, 2**32 + 1, 4])),
    ],
)
def test_an_exponent_is_not_rounded_to_the_type_of_its_base(base, exponent, is_constant):
    x, n = (f"{NAMES[a.dtype.str[1:]]}[{a.size}]" for a in (base, exponent))
    if is_constant:
        listed = ", ".join(map(repr, exponent.tolist()))
        head, inputs = f"g ({x} x) => ({x} y) <{n} n = {{{listed}}}>", [base]
    else:
        head, inputs = f"g ({x} x, {n} n) => ({x} y)", [base, exponent]
    [y] = interpret(wb.load(model(head + "{ y = Pow(x, n) }")), inputs)
    with np.errstate(divide="ignore"):
        expected = (base.astype("f8") ** exponent).astype(base.dtype)
    assert y.dtype == base.dtype
    np.testing.assert_allclose(y, expected, rtol=1e-3 if base.itemsize == 2 else 1e-7)


def test_casts_to_four_and_two_bits_round_to_even(backend):
    casts = "".join(
        f"a{to} = Cast<to = {to}>(x) y{n} = Cast<to = 1>(a{to}) "
        for n, to in enumerate([TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2])
    )
    proto = model(f"g (float[8] x) => (float[8] y0, float[8] y1, float[8] y2) {{ {casts} }}", 25)
    x = np.float32([-1.6, -0.5, 0.5, 0.6, 1.4, 1.5, 2.5, 6.7])
    signed, unsigned, tiny = wb.compile(wb.load(proto), backend)(x)
    assert signed.tolist() == [-2, 0, 0, 1, 1, 2, 2, 7]
    assert unsigned[1:].tolist() == [0, 0, 1, 1, 2, 2, 7]
    assert tiny[:5].tolist() == [-2, 0, 0, 1, 1]


def test_the_corners_of_a_region_round_away_from_zero():
    text = """g (float[1,2,6,6] x, float[n,5] rois) => (float[n,2,2,3] y) {
        y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois) }"""
    corners = np.random.default_rng(0).integers(-7, 14, (40, 4))
    inputs = [floats(1, 2, 6, 6), np.float32(np.pad(corners, ((0, 0), (1, 0))))]
    assert_same(interpret(wb.load(model(text)), inputs), oracle(model(text), inputs))


def test_a_seeded_dropout_goes_on_through_its_stream_with_each_call(backend):
    text = """g (float[n] x) => (float[n] y, float[n] twin) <float p = {0.5}, bool on = {1}> {
        y = Dropout<seed = 7>(x, p, on)  twin = Dropout<seed = 7>(x, p, on) }"""
    graph, ones = wb.load(model(text)), np.ones(40, "f4")
    for executable in (wb.compile(graph, backend), wb.compile(graph, backend)):
        stream = np.random.RandomState(7)
        for length in (40, 40, 25):
            expected = 2 * (stream.random_sample(length) >= 0.5)
            np.testing.assert_array_equal(executable(ones[:length]), [expected, expected])
            executable.profile(ones, iterations=1)  # which leaves the stream where it is


def test_a_seeded_op_in_a_loop_draws_anew_in_each_turn(backend):
    x = wb.parameter("x", "f32", (3, 4))
    graph = wb.Graph([x], ops.scan(lambda row: row + ops.random_normal([4], seed=1), [], [x]))
    [y] = wb.compile(graph, backend)(np.zeros((3, 4), "f4"))
    np.testing.assert_allclose(y, np.random.RandomState(1).standard_normal((3, 4)), rtol=1e-6)


def test_a_gradient_that_would_draw_a_second_mask_is_refused():
    x = wb.parameter("x", "f32", (3, 4))

    def gradient(combine):
        rows = ops.scan(lambda row: combine(row, ops.random_uniform([4], seed=1)), [], [x])
        return wb.grad(wb.Graph([x], rows), ["x"])

    with pytest.raises(wb.WorkbenchError, match="would draw other random numbers"):
        gradient(ops.multiply)
    np.testing.assert_array_equal(interpret(gradient(ops.add), [floats(3, 4)])[0], np.ones((3, 4)))


RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def test_an_opset_that_nothing_here_describes_is_refused():
    with pytest.raises(wb.WorkbenchError, match="opset 99 of ONNX"):
        wb.load(model(RELU, 99))
    proto = model(RELU, domains=["com.microsoft"])
    proto.opset_import[1].version = 2
    with pytest.raises(wb.WorkbenchError, match="opset 2 of com.microsoft"):
        wb.load(proto)


def test_a_version_of_an_op_that_is_newer_than_its_reader_does_not_run(monkeypatch, request):
    monkeypatch.setitem(opsets.KNOWN_OPSETS, "", 15)  # Relu is of opset 14, and Where of 16
    request.addfinalizer(find_reader.cache_clear)
    find_reader.cache_clear()
    graph = wb.load(model(RELU.replace("Relu(x)", "Where(c, x, x)").replace("x)", "x, bool c)", 1)))
    with pytest.raises(wb.WorkbenchError, match="unsupported: Where"):
        wb.compile(graph, "interpreter")
    assert interpret(wb.load(model(RELU)), [[-1, 2]])[0].tolist() == [0, 2]
