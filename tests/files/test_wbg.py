import contextlib
import copy
import json
import os
import random
import struct

import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.formats.wbg.container import read_container, write_container
from workbench.ir import DType, Op, Tensor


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


def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree:
        yield tree, key
        if isinstance(tree[key], list | dict):
            yield from places(tree[key])


@pytest.mark.parametrize("rounds", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_any_header_gives_a_graph_or_our_error(small, tmp_path, rounds, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    path = saved(wb.optimize(small), tmp_path)
    header, data = read_container(path)
    chance = random.Random(0)
    for _ in range(rounds):
        damaged = copy.deepcopy(header)
        spots = list(places(damaged))
        (parent, key), (other, other_key) = chance.sample(spots, 2)
        oddities = [None, -1, 0, 3, 2**70, 1.5, "", "f32", [], {}, [[]], other[other_key]]
        parent[key] = json.loads(json.dumps(chance.choice(oddities)))
        write_container(path, damaged, [Tensor(data)])
        with contextlib.suppress(wb.WorkbenchError):
            assert wb.to_text(wb.load(path))
