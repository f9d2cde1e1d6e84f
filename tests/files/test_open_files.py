"""A graph reads its weights late. Whatever happens to the file, they are the old ones or none."""

import copy
import gc
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import interpret
from workbench.formats import onnx_file
from workbench.formats.onnx import writer
from workbench.formats.wbg import container
from workbench.ir import FormatError, Tensor, file_tensor

SIDE = 512  # A weight of 1 MiB is one that a CPU device uses where it lies.
X = np.ones((1, SIDE), np.float32)


def scaling(factor):
    x = wb.parameter("x", "f32", X.shape)
    w = wb.constant(np.eye(SIDE, dtype=np.float32) * factor, name="w")
    return wb.Graph([x], [x @ w + w[np.int64(0)] * 0])


@pytest.fixture
def lazily(monkeypatch):
    """Small files are treated as large ones are."""
    monkeypatch.setattr(writer, "LARGEST_SINGLE_FILE", 1000)
    for module in (onnx_file, container):
        monkeypatch.setattr(module, "EAGER_BYTES", 0)


@pytest.fixture(params=["m.wbg", "m.onnx"])
def files(request, tmp_path, lazily):
    """A model that doubles, the file with its weights, and that file of a model that triples."""
    for factor in (2, 3):
        (tmp_path / str(factor)).mkdir()
        wb.save(scaling(factor), tmp_path / str(factor) / request.param)
    data = request.param.replace(".onnx", ".onnx.data")
    return tmp_path / "2" / request.param, tmp_path / "2" / data, tmp_path / "3" / data


def overwrite_keeping_times(data, other):
    before = data.stat()
    shutil.copy(other, data)
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))


DESTROYING = {
    "cp": lambda data, other: shutil.copy(other, data),
    "cp, with the old times": overwrite_keeping_times,
    "truncate": lambda data, other: os.truncate(data, 100),
}
HARMLESS = {
    "mv over": lambda data, other: other.replace(data),
    "mv away": lambda data, other: data.rename(data.with_name("elsewhere")),
    "rm": lambda data, other: data.unlink(),
    "chmod": lambda data, other: data.chmod(0o400),
    "ln": lambda data, other: data.with_name("twin").hardlink_to(data),
    "save": lambda data, other: wb.save(scaling(3), str(data).removesuffix(".data")),
}


@pytest.mark.parametrize("action", DESTROYING)
def test_weights_that_are_gone_are_an_error(files, action):
    path, data, other = files
    graph = wb.load(path)
    DESTROYING[action](data, other)
    assert "MatMul" in wb.to_text(graph)
    for backend in ("interpreter", "opencl"):
        with pytest.raises(wb.WorkbenchError, match=f"{data.name} has changed since it was opened"):
            wb.compile(graph, backend)(X)
    with pytest.raises(FormatError, match="has changed"):
        wb.save(graph, path.with_stem("copy"))
    assert not list(path.parent.glob("*copy*"))


@pytest.mark.parametrize("action", DESTROYING)
def test_what_was_read_before_stays_as_it_was(files, action):
    path, data, other = files
    graph = wb.load(path)
    executables = [wb.compile(graph, backend) for backend in ("interpreter", "opencl")]
    for executable in executables:
        executable(X)
    array = graph["w"].array
    DESTROYING[action](data, other)
    graph["w"].op.tensor.release()
    assert all((executable(X)[0] == 2).all() for executable in executables)
    assert array.max() == graph["w"].array.max() == 2


@pytest.mark.parametrize("action", HARMLESS)
def test_a_file_may_be_moved_replaced_or_deleted(files, action):
    path, data, other = files
    graph = wb.load(path)
    HARMLESS[action](data, other)
    assert (interpret(graph, [X])[0] == 2).all()


@pytest.mark.parametrize("name", ["m.wbg", "m.onnx"])
def test_a_small_model_does_not_depend_on_its_files(name, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_SINGLE_FILE", 1000)
    wb.save(scaling(2), tmp_path / name)
    graph = wb.load(tmp_path / name)
    for file in tmp_path.iterdir():
        os.truncate(file, 0)
    assert (interpret(graph, [X])[0] == 2).all()


def test_opening_and_folding_views_read_no_weights(files):
    wb.optimize(wb.load(files[0]))  # for the imports
    x = wb.parameter("x", "f32", X.shape)
    transposed = wb.constant(np.eye(SIDE, dtype=np.float32)).transpose(1, 0).reshape(SIDE, -1, 2)
    wb.save(wb.Graph([x], [transposed + x[0, 0]]), files[0])
    tracemalloc.start()
    try:
        trace = wb.optimize(wb.load(files[0]), "fold_constants")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert any(step.rule == "fold_constant" for step in trace.steps)
    assert peak < SIDE * SIDE * 4


def test_a_weight_in_a_file_is_a_tensor_like_any_other(files):
    tensor, plain = wb.load(files[0])["w"].op.tensor, scaling(2)["w"].op.tensor
    assert hash(tensor) == hash(plain)
    assert tensor == plain == pickle.loads(pickle.dumps(tensor)) == copy.deepcopy(tensor)
    nearly = plain.array.copy()
    nearly[0, 1] = 1
    assert tensor != Tensor(nearly)
    assert not tensor.array.flags.writeable


def test_weights_that_were_read_are_kept_within_a_bound(tmp_path, lazily, monkeypatch):
    monkeypatch.setattr(file_tensor, "FILE_CACHE_BYTES", 2**19)
    arrays = [np.full(2**16, index, np.float32) for index in range(16)]
    wb.save(wb.Graph([], list(map(wb.constant, arrays))), tmp_path / "m.wbg")
    graph = wb.load(tmp_path / "m.wbg")
    tracemalloc.start()
    try:
        assert [y.array[-1] for y in graph.outputs * 2] == [*range(16)] * 2
        held, _ = tracemalloc.get_traced_memory()
        del graph
        gc.collect()
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 2**18 < held < 2**20


def test_packed_weights_are_read_late_too(tmp_path, lazily):
    values = np.arange(4097) % 16 - 8
    wb.save(wb.Graph([], [wb.constant(values, "i4")]), tmp_path / "m.onnx")
    first, second = (wb.load(tmp_path / "m.onnx") for _ in range(2))
    assert interpret(first, [])[0].tolist() == values.tolist()
    os.truncate(tmp_path / "m.onnx.data", 0)
    with pytest.raises(FormatError, match="has changed"):
        interpret(second, [])


@pytest.mark.skipif(sys.platform == "win32", reason="it sets a limit of POSIX")
def test_more_weights_files_than_the_process_may_open(tmp_path):
    constants = [wb.constant(np.full(300, index, np.float32)) for index in range(100)]
    wb.save(wb.Graph([], constants), tmp_path / "m.onnx")
    proto = onnx.load(tmp_path / "m.onnx")
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    script = """
import resource, workbench as wb, workbench.formats.onnx_file as onnx_file
onnx_file.EAGER_BYTES = 0
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
graphs = [wb.load("m.onnx") for _ in range(5)]
print(sum(int(y[0]) for graph in graphs for y in wb.compile(graph, "interpreter")()))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"%d" % (5 * sum(range(100))), done.stderr


@pytest.mark.parametrize("action", ["mv over", "rm"])
def test_a_file_that_could_not_be_kept_open_is_not_taken_for_another(files, action, monkeypatch):
    monkeypatch.setattr(file_tensor, "_most_open_files", lambda: 0)
    path, data, other = files
    graph = wb.load(path)
    HARMLESS[action](data, other)
    with pytest.raises(FormatError, match=data.name):
        interpret(graph, [X])
