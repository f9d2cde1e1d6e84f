"""The variants of the format, and files that are wrong."""

import copy
import json
import random
import struct

import numpy as np
import pytest

import workbench as wb
from tests.ngraph import gallery
from tests.ngraph.cases import CASES, FOLDER, assert_same, run
from tests.ngraph.gallery import BIAS, BYTES, FILTERS, A, correlate, saturated
from workbench.formats.ngraph.mapping import READERS
from workbench.ir import FormatError, verify

C_TYPES = {"float32": "float", "int8": "int8_t", "uint8": "uint8_t", "int32": "int32_t"}
WINDOW = {
    "window_movement_strides": [1, 1],
    "window_dilation_strides": [1, 1],
    "padding_below": [0, 0],
    "padding_above": [0, 0],
}


def node(name, op, *inputs, **keys):
    return {"name": name, "op": op, "inputs": list(inputs), **keys}


def parameter(name, shape, element_type="float"):
    return node(name, "Parameter", element_type=element_type, shape=shape)


def function(*nodes, name="main", result=None):
    inputs = [each["name"] for each in nodes if each["op"] == "Parameter"]
    result = result or [nodes[-1]["name"]]
    return {"name": name, "parameters": inputs, "result": result, "ops": list(nodes)}


def fold(op):
    return function(parameter("a", []), parameter("b", []), node("y", op, "a", "b"), name=op)


@pytest.fixture
def load(tmp_path):
    def load(content, name="graph.json"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return wb.load(path)

    return load


@pytest.fixture
def compute(load):
    """The outputs of one node, with one parameter for each array."""

    def compute(op, *arrays, callees=(), **keys):
        arrays = list(map(np.asarray, arrays))
        inputs = [
            parameter(f"x{i}", x.shape, C_TYPES.get(x.dtype.name, "int64_t"))
            for i, x in enumerate(arrays)
        ]
        last = node("y", op, *(each["name"] for each in inputs), **keys)
        return run(load([*callees, function(*inputs, last)]), *arrays)

    return compute


def cpio(members, order="<"):
    archive = b""
    for name, data in {**members, "TRAILER!!!": b""}.items():
        sizes = len(name) + 1, len(data) >> 16, len(data) & 0xFFFF
        archive += struct.pack(f"{order}13H", 0o70707, *[0] * 9, *sizes)
        for part in (name.encode() + b"\0", data):
            archive += part + bytes(len(part) % 2)
    return archive


SAMPLE = function(
    parameter("größe", [2]),
    node("w", "Constant", element_type="float", shape=[2], value=["1.5", "-2"]),
    node("y", "Multiply", "größe", "w"),
)
SAMPLE_TEXT = json.dumps([SAMPLE], indent=1, ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        *(SAMPLE_TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        SAMPLE_TEXT.replace("\n", "\r\n").encode(),
        b"\n\n  " + SAMPLE_TEXT.encode(),
        json.dumps(SAMPLE).encode(),
        json.dumps([SAMPLE]).replace("[2]", "[2.0]").encode(),
        cpio({"model.json": SAMPLE_TEXT.encode() + b" " * 70_000}),
        cpio({"main": SAMPLE_TEXT.encode(), "w": bytes(8)}, order=">"),
        cpio({"save_info": b"INTERPRETER Save File 1.0", "model": SAMPLE_TEXT.encode()}),
    ],
    ids=lambda content: f"{len(content)} bytes",
)
@pytest.mark.parametrize("name", ["graph.json", "GRAPH.TXT", "graph.onnx"])
def test_the_encoding_and_the_ending_do_not_matter(load, content, name):
    graph = load(content, name)

    assert wb.to_text(graph) == wb.to_text(load([SAMPLE]))
    assert_same(run(graph, {"größe": [2, 3]}), [np.float32([3, -6])])


def test_an_archive_may_hold_the_bytes_of_constants(load):
    document = copy.deepcopy(SAMPLE)
    del document["ops"][1]["value"]
    members = {"main": json.dumps([document]).encode(), "w": np.float32([4, 5]).tobytes()}
    assert_same(run(load(cpio(members)), [2, 3]), [np.float32([8, 15])])


def test_the_oldest_spelling(load):
    old_float = {"bitwidth": 32, "c_type_string": "float", "is_real": True, "is_signed": True}
    graph = load(
        [
            function(
                node("x", "Parameter", value_type={"element_type": old_float, "shape": [2, 3]}),
                parameter("unused", [1]),
                node(
                    "v", "Constant", value_type={"element_type": "float", "shape": [3]}, value=["2"]
                ),
                node("y", "Dot", "x", "v", element_type=old_float, control_deps=[]),
                result=["y", "x", "y"],
            )
        ]
    )
    x = A[0, :2, :3]
    assert_same(run(graph, x, [0]), [2 * x.sum(1), x, 2 * x.sum(1)])


def test_unknown_extents_ranks_and_types(load):
    inputs = parameter("x", [None, 2]), parameter("y", None), parameter("z", [1], "dynamic")
    graph = load([function(*inputs, node("sum", "Add", "x", "y"))])

    assert [x.type.is_static for x in graph.inputs] == [False, False, True]
    assert graph.inputs[1].type.dims is None
    assert graph.inputs[2].dtype.name == "unknown"


def test_names_control_edges_and_the_order_of_collectives(load):
    graph = load(
        [
            function(
                parameter("x", [2, 3]) | {"friendly_name": "same"},
                parameter("y", [2, 3]) | {"friendly_name": "same"},
                node("first", "AllReduce", "x"),
                node("second", "BroadcastDistributed", "y"),
                node("side", "Exp", "x"),
                node("moved", "Reshape", "y", input_order=[1, 0], output_shape=[6])
                | {"control_deps": ["side"], "friendly_name": "flat"},
            )
        ]
    )
    assert graph.input_names == ("x", "y")
    assert [call.name for call in graph["flat"].call.after] == ["side"]
    assert [call.name for call in graph["second"].call.after] == ["first"]
    assert graph["flat"].inputs[0].name == "flat/Transpose"


def test_ops_that_no_recorded_case_has(compute):
    masks = {"lower_bounds_mask": [0], "shrink_axis": [1]}
    for outputs, expected in [
        (compute("Transpose", A, [1, 2, 0]), A.transpose(1, 2, 0)),
        (compute("Tile", A, [1, 2, 1]), np.tile(A, (1, 2, 1))),
        (compute("DynReshape", A, [0, -1], zero_flag=True), A.reshape(2, 12)),
        (compute("DynBroadcast", A[0, 0], [4, 2], [1]), np.stack([A[0, 0]] * 2, 1)),
        (compute("DynPad", A[0, 0], [1], [-1], np.float32(7)), np.float32([7, *A[0, 0, :3]])),
        (compute("DynSlice", A, [1, 2], [2, 0], [1, 1], **masks), A[:2, 2]),
        (compute("BroadcastLike", A[0], A, initial_axes=[0]), np.stack([A[0]] * 2)),
        (compute("ScalarConstantLike", BIAS, value=3.0), np.int32(3)),
        (compute("StopGradient", A), A),
        (compute("Sqrt", np.int32([16, 24])), np.int32([4, 4])),
        (
            compute("OneHot", np.int32([-1, 1]), shape=[2, 2], one_hot_axis=1),
            np.diag(np.int32([0, 1])),
        ),
        (
            compute("GenerateMask", np.float32(0), output_shape=[3], type="float", probability=0.1),
            np.ones(3, np.float32),
        ),
    ]:
        assert_same(outputs, [expected])


def test_quantized_layers(compute):
    total = correlate(BYTES.astype(np.int32), FILTERS.astype(np.int32))
    shifted = correlate(BYTES.astype(np.int32) - 3, FILTERS.astype(np.int32))
    scale, one, rows = np.float32(1 / 256), np.float32(1), BYTES[0, 0]
    weights, biased = FILTERS[:, 0].reshape(3, 4), (total + BIAS[:, None, None]) / 256
    affine = scale, np.uint8(3), one, np.int8(0), one, np.int8(5)
    half_away = np.trunc(shifted / 256 + np.copysign(0.5, shifted))
    addend = gallery.ADDEND
    for op, operands, keys, expected in [
        ("Convolution", [scale], {}, saturated(total / 256, np.int8)),
        ("Convolution", affine, {"output_type": "int8_t"}, saturated(half_away + 5, np.int8)),
        ("ConvolutionRelu", [scale], {}, saturated(total / 256, np.uint8)),
        ("ConvolutionBias", [BIAS, scale], {"with_relu": True}, saturated(biased, np.uint8)),
        ("ConvolutionBiasAdd", [BIAS, addend, scale, one], {}, saturated(biased + addend, np.int8)),
    ]:
        outputs = compute(f"Quantized{op}", BYTES, FILTERS, *operands, **WINDOW, **keys)
        assert_same(outputs, [expected])
    product = rows.astype(np.int32) @ weights.T
    assert_same(
        compute("QuantizedDot", rows, weights.T, scale), [saturated(product / 256, np.int8)]
    )
    outputs = compute("QuantizedDotBias", rows, weights, BIAS, scale, requantize=False)
    assert_same(outputs, [np.float32(product + BIAS) / 256])


def test_nested_functions(compute):
    x, ten = np.float32([[1, 5, 2], [4, 3, 6]]), np.float32(10)
    callees = [fold(op) for op in ("Add", "Maximum", "Greater", "Subtract")]
    window = {"window_shape": [2, 2], "window_movement_strides": [1, 1]}
    scatter = {"selection_function": "Greater", "scatter_function": "Add", **window}
    for op, operands, keys, expected in [
        ("FunctionCall", [ten, x[1, 0]], {"function": "Subtract"}, 6),
        ("Reduce", [x, ten], {"function": "Add", "reduction_axes": [1]}, [18, 23]),
        ("ReduceWindow", [x, ten], {"function": "Add", **window}, [[23, 26]]),
        ("ReduceWindow", [x, -ten], {"function": "Maximum", **window}, [[5, 6]]),
        ("SelectAndScatter", [x, x[:1, :2], ten], scatter, [[10, 11, 10], [10, 10, 15]]),
    ]:
        assert_same(compute(op, *operands, callees=callees, **keys), [np.float32(expected)])


def doubling_calls(depth):
    functions = [function(parameter("x", []), node("y", "Exp", "x"), name="f0")]
    for level in range(depth):
        calls = [node(y, "FunctionCall", x, function=f"f{level}") for x, y in ("xy", "yz")]
        functions.append(function(parameter("x", []), *calls, name=f"f{level + 1}"))
    return functions


def around(*nodes, **options):
    return [function(parameter("x", [2, 3]), *nodes, **options)]


def filled(shape, *values, element_type="float"):
    return around(node("c", "Constant", element_type=element_type, shape=shape, value=values))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'[{"name": "f", "ops": [', "not valid JSON: .* line 1 column 24"),
        (b"[" * 100_000, "nested too deeply"),
        ({"hidden_size": 768}, "JSON, but not nGraph's"),
        (cpio({"main": b"[]"})[:40], "cut short"),
        (around(node("y", "Rellu", "x")), "Rellu node 'y': .* Did you mean 'Relu'"),
        (around(node("y", "Add", "x", "y")), "refers to 'y', but no earlier node"),
        (around(node("y", "Add", "x")), "Add node 'y': it cannot take 1 input"),
        (around(node("x", "Exp", "x")), "the same name"),
        (around(node("y", "Sum", "x")), "Sum node 'y': the key 'reduction_axes' is missing"),
        (around(node("y", "Sum", "x", reduction_axes=[2])), "axis 2 is out of range"),
        (around(node("y", "Concat", "x", axis="0")), "'axis' must be an integer"),
        (around(parameter("v", [3]), node("y", "Add", "x", "v")), "does not broadcast"),
        (around(node("y", "Slice", "x", lower_bounds=[0, 0], upper_bounds=[2, 4])), "0:4"),
        (around(node("y", "GetOutputElement", "x", n=1)), "reads output 1 of 'x'"),
        (around(node("y", "Exp", "x", op_version=1)), "only version 0"),
        (around(node("r", "Result", "x"), result=["r", "x"]), "mixes Result nodes"),
        ([around(node("y", "Exp", "x"))[0] | {"parameters": []}], "does not list it"),
        (around(parameter("v", [1], "flaot")), "Did you mean 'float'"),
        (filled([3], "1", "2"), r"2 values do not fill the shape \[3\]"),
        (filled([1], "one"), "not a number of type f32"),
        (filled([1], "300", element_type="int8_t"), "not a number of type i8"),
        (filled([2**40, 2**40], "1"), "limit of 64 GiB"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(load, content, complaint):
    with pytest.raises(FormatError, match=rf"graph\.json.*{complaint}"):
        load(content)


@pytest.mark.long
def test_calls_cannot_multiply_without_bound(load):
    with pytest.raises(FormatError, match="more than the limit"):
        load(doubling_calls(40))


ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 3, 2**31, 2**48, 10**400, 0.5, 1e300, float("nan"), float("inf")),
    *("", "x", "char", "dynamic", "float16", "uint64_t", "1e999", "\ud800"),
    *([], [0], [[]], [None], [-1, 7], [1] * 40, [2**40] * 2, {}, {"node": 1}),
]


def places_in(item):
    if isinstance(item, list | dict):
        for key in list(item) if isinstance(item, dict) else range(len(item)):
            yield item, key
            yield from places_in(item[key])


def mutate(document, rng, donors):
    """Delete or replace an entry, or give a node another node's op and keys."""
    places = [(p, key) for p, key in places_in(document) if key not in ("outputs", "friendly_name")]
    parent, key = rng.choice(places)
    chance = rng.random()
    if chance < 0.15:
        del parent[key]
    elif chance < 0.3:
        other, other_key = rng.choice(places)
        parent[key] = copy.deepcopy(other[other_key])
    elif chance < 0.6 and isinstance(parent, dict) and "inputs" in parent:
        donor = copy.deepcopy(rng.choice(donors))
        names = [p["name"] for p, k in places if k == "element_type" and "name" in p] or [""]
        inputs = [rng.choice(names) for _ in donor["inputs"]]
        parent.update(donor, name=parent.get("name"), inputs=inputs)
    else:
        parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))


@pytest.mark.parametrize("count", [1500, pytest.param(100_000, marks=pytest.mark.long)])
def test_a_damaged_file_gives_a_graph_or_a_workbench_error(load, count):
    texts = [(FOLDER / f"{name}.json").read_text() for name in CASES]
    nodes = [each for text in texts for each in json.loads(text)[0]["ops"] if "inputs" in each]
    every_key = {key: value for each in nodes for key, value in each.items()}
    donors = [*{each["op"]: each for each in nodes}.values()]
    donors += [every_key | node("", op, *"x" * n) for op in READERS for n in (1, 2, 3, 4)]
    loaded = 0
    for seed in range(count):
        rng = random.Random(seed)
        document = json.loads(rng.choice(texts))
        for _ in range(rng.randint(1, 2)):
            if document:
                mutate(document, rng, donors)
        content = json.dumps(document).encode()
        if seed % 10 == 0:
            content = bytearray(cpio({"main": content}))
            content[rng.randrange(2, 40)] = rng.randrange(256)
            content = bytes(content[: rng.choice([None, rng.randrange(1, len(content))])])
        try:
            graph = load(content)
        except wb.WorkbenchError:
            continue
        verify(graph)
        loaded += 1
    print({"read": loaded, "refused": count - loaded})
    assert 0 < loaded < count
