import contextlib
import copy
import json
import os
import random
import struct

import numpy as np
import pytest

import workbench as wb
from tests.onnx.models import model
from workbench import ops
from workbench.formats.onnx import to_model
from workbench.formats.wbg.container import read_container, write_container
from workbench.formats.wbg.encoding import Encoder
from workbench.ir import DType, Op


def records(graph):
    fields = ("id", "op", "inputs", "types", "name", "scope", "after", "origins")
    return [[getattr(node, field) for field in fields] for node in graph.order]


def saved(item, tmp_path):
    wb.save(item, tmp_path / "file.wbg")
    return tmp_path / "file.wbg"


@pytest.fixture(scope="module")
def small():
    x = wb.parameter("x <é>", "f32", ("n", None, 4))
    first = ops.LeakyRelu(float("inf"))(x[::2], scope="a/b")
    y = ops.Add()(first.reshape(-1, 4), [1, 2, 3, 4], after=[ops.exp(x)])
    return wb.Graph([x], {"y": y * 1}, "small", metadata={"notes": [1.5, {"deep": None}]})


def test_a_graph_comes_back_whole(small, tmp_path):
    loaded = wb.load(saved(small, tmp_path))
    assert records(loaded) == records(small)
    assert (loaded.name, loaded.metadata) == ("small", small.metadata)


def test_every_element_type_keeps_its_bits(tmp_path, rng):
    arrays = [
        rng.integers(0, 2, (3, 8), np.uint8).view(dtype.numpy).T
        for dtype in DType
        if dtype is not DType.unknown
    ]
    arrays += [np.zeros((0, 3), np.float32), np.float64(-0.0)]
    loaded = wb.load(saved(wb.Graph([], [wb.constant(array) for array in arrays]), tmp_path))
    found = [(y.array.dtype, y.shape, y.array.tobytes()) for y in loaded.outputs]
    assert found == [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def test_a_trace_comes_back_with_every_step(tmp_path):
    trace = wb.optimize(wb.zoo.image_classifier(size=16), check=True)
    loaded = wb.load_trace(saved(trace, tmp_path))
    assert len(trace.steps) > 5
    assert loaded.passes == trace.passes
    for position, (step, original) in enumerate(zip(loaded.steps, trace.steps, strict=True)):
        assert (repr(step), step.replaced) == (repr(original), original.replaced)
        assert repr(step.check) == repr(original.check)
        assert wb.to_text(loaded.graph_at(position)) == wb.to_text(trace.graph_at(position))
    assert wb.to_text(wb.load(tmp_path / "file.wbg")) == wb.to_text(trace.graph)


def test_a_users_op_waits_for_its_class(tmp_path, monkeypatch):
    class Times(ops.FusedOp):
        factor: float

        def decompose(self, x):
            return x * self.factor

    x = wb.parameter("x", "f32", (1,))
    path = saved(wb.Graph([x], [Times(3.0)(x)]), tmp_path)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(Op, "user_registry", {})
        waiting = wb.load(path)
        with pytest.raises(wb.WorkbenchError, match="unsupported: Times"):
            wb.compile(waiting, "interpreter")
        wb.save(waiting, path)
    assert wb.compile(wb.load(path), "interpreter")([2])[0] == 6


def test_a_cut_file_is_called_truncated(small, tmp_path):
    path = saved(small, tmp_path)
    whole = path.read_bytes()
    for length in (3, 20, 200, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(wb.WorkbenchError, match="file.wbg.*truncated"):
            wb.load(path)


def test_a_later_version_is_refused_by_number(small, tmp_path):
    path = saved(small, tmp_path)
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + struct.pack("<I", 99) + whole[12:])
    with pytest.raises(wb.WorkbenchError, match="version 99"):
        wb.load(path)


def test_a_changed_byte_in_the_header_is_noticed(small, tmp_path):
    path = saved(small, tmp_path)
    path.write_bytes(path.read_bytes().replace(b"a/b", b"a/c"))
    with pytest.raises(wb.WorkbenchError, match="checksum"):
        wb.load(path)


def test_no_changed_byte_gives_other_values(tmp_path):
    """Only the padding may change unnoticed."""
    arrays = [np.arange(5, dtype=np.float32), np.int64([7, 8]), np.zeros(0), np.ones(20, bool)]
    path = saved(wb.Graph([], [wb.constant(array) for array in arrays]), tmp_path)
    whole = path.read_bytes()
    for place in (place for place in range(len(whole)) if not 40 < place < len(whole) - 400):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 3]) + whole[place + 1 :])
        with contextlib.suppress(wb.WorkbenchError):
            found = [y.array.tobytes() for y in wb.load(path).outputs]
            assert (found, whole[place]) == ([array.tobytes() for array in arrays], 0)


@pytest.mark.parametrize("is_large", [False, True])
def test_damaged_weights_are_found_by_the_time_that_they_are_used(is_large, tmp_path):
    x = wb.parameter("x", "f32", (1, 2048 if is_large else 64))
    path = saved(wb.Graph([x], [x @ np.ones(x.shape[1:] * 2, np.float32)]), tmp_path)
    whole = bytearray(path.read_bytes())
    whole[-5000] ^= 1
    path.write_bytes(whole)
    uses = [lambda: wb.load(path)]
    if is_large:
        graph = wb.load(path)
        uses = [
            lambda: wb.compile(graph, "interpreter")(np.ones(x.shape, np.float32)),
            lambda: wb.compile(graph, "opencl")(np.ones(x.shape, np.float32)),
            *(lambda end=end: wb.save(graph, tmp_path / f"copy.{end}") for end in ("wbg", "onnx")),
        ]
    for use in uses:
        with pytest.raises(wb.WorkbenchError, match="file.wbg.* is damaged.*checksum"):
            use()
    path.write_bytes(whole[:-4096] + bytes(4096))
    with pytest.raises(wb.WorkbenchError, match="unfinished copy"):
        wb.load(path)


@pytest.mark.parametrize("ending", ["wbg", "json"])
def test_weights_that_are_equal_stay_apart_and_one_that_is_shared_stays_one(ending, tmp_path):
    x = wb.parameter("x", "f32", (4, 4))
    first, second = (wb.constant(np.ones((4, 4), np.float32) * 2, name=name) for name in "ab")
    graph = wb.Graph([x], [ops.tanh(ops.tanh(x @ first) @ second) @ first])
    wb.save(graph, tmp_path / f"m.{ending}")
    loaded = wb.load(tmp_path / f"m.{ending}")
    assert (loaded["a"].user_count, loaded["b"].user_count) == (2, 1)
    assert loaded["a"].op.tensor is not loaded["b"].op.tensor


def test_what_an_onnx_file_said_of_its_nodes_comes_back(tmp_path):
    proto = model(
        """g (float[2] x) => (float[2] y) { t = Softmax<axis=0>(x) y = lab.F(t) }
        <domain: "lab", opset_import: ["" : 17]> F (a) => (c) { b = Neg(a) c = Exp(b) }""",
        domains=["lab"],
    )
    proto.graph.node[0].doc_string = "normalises"
    proto.graph.node[0].metadata_props.add(key="namespace", value="head")
    graph = wb.load(proto)
    loaded = wb.load(saved(graph, tmp_path))
    softmax, negation, exponential = (node.origin for node in loaded.order if node.origin.source)
    assert (softmax.tensors, softmax.source.attributes) == ((("t",),), {"axis": 0})
    assert softmax.source.doc_string == "normalises"
    assert softmax.source.properties == {"namespace": "head"}
    assert negation.source.caller is exponential.source.caller
    assert negation.source.caller.op_type == "F"
    assert to_model(loaded) == to_model(graph)


def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree:
        yield tree, key
        if isinstance(tree[key], list | dict):
            yield from places(tree[key])


@pytest.mark.parametrize("rounds", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_any_header_gives_a_graph_or_our_error(small, tmp_path, rounds, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    path = saved(trace := wb.optimize(small), tmp_path)
    header, encoder = read_container(path).header, Encoder()
    encoder.trace(trace)
    chance = random.Random(0)
    for _ in range(rounds):
        damaged = copy.deepcopy(header)
        spots = list(places(damaged))
        (parent, key), (other, other_key) = chance.sample(spots, 2)
        oddities = [None, -1, 0, 3, 2**70, 1.5, "", "f32", [], {}, [[]], other[other_key]]
        parent[key] = json.loads(json.dumps(chance.choice(oddities)))
        write_container(path, damaged, encoder.tensors)
        with contextlib.suppress(wb.WorkbenchError):
            assert wb.to_text(wb.load(path))
