"""Weights files, damaged models, and the limits."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.onnx.models import assert_same, exported, floats, model, oracle
from tests.support import DATA, interpret
from workbench.formats.onnx import to_model, writer

WEIGHTS = floats(64, 64)


def linear():
    x = wb.parameter("x", "f32", (1, 64))
    return wb.Graph([x], [(x @ wb.constant(WEIGHTS, name="w")).reshape(8, 8)])


@pytest.fixture
def split_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_SINGLE_FILE", 1000)
    (tmp_path / "folder").mkdir()
    wb.save(linear(), tmp_path / "folder" / "m.onnx")
    return tmp_path / "folder" / "m.onnx"


def with_location(path, location):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    path.write_bytes(proto.SerializeToString())
    return path


def test_a_saved_file_holds_what_protobuf_would_write(tmp_path):
    wb.save(linear(), tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx") == to_model(linear())


def test_large_weights_go_beside_the_model(split_model):
    x, graph = floats(1, 64), wb.load(split_model)
    onnx.checker.check_model(split_model, full_check=True)
    assert split_model.stat().st_size < 1000
    wb.save(graph, split_model)  # over the very file that it came from
    for outputs in (oracle(split_model, [x]), interpret(graph, [x])):
        assert_same(outputs, [(x @ WEIGHTS).reshape(8, 8)])


@pytest.mark.long
def test_a_model_over_two_gigabytes(tmp_path):
    table = np.zeros((2**15 + 1, 2**14), np.float32)
    table[-1] = 7
    row = wb.parameter("row", "i64", ())
    weights = wb.ops.Constant(wb.ir.Tensor(table))()
    wb.save(wb.Graph([row], [weights[row]]), tmp_path / "m.onnx")
    assert (interpret(wb.load(tmp_path / "m.onnx"), [-1])[0] == 7).all()
    assert (oracle(tmp_path / "m.onnx", [np.array(-1)])[0] == 7).all()


def test_a_missing_or_short_weights_file(split_model):
    data = split_model.with_name("m.onnx.data")
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(wb.WorkbenchError, match="too short: it has 100 bytes, and tensor 'w'"):
        wb.load(split_model)
    data.unlink()
    with pytest.raises(wb.WorkbenchError, match="m.onnx.data is missing"):
        wb.load(split_model)
    with pytest.raises(wb.WorkbenchError, match="Load the model by its path"):
        wb.load(onnx.load(split_model, load_external_data=False))


def test_weights_are_never_read_from_outside_the_folder(split_model, tmp_path):
    outside = split_model.with_name("m.onnx.data").rename(tmp_path / "outside")
    split_model.with_name("link").symlink_to(outside)
    for location in ("../outside", str(outside), "link"):
        with pytest.raises(wb.WorkbenchError, match="outside the model's folder"):
            wb.load(with_location(split_model, location))


def test_a_download_cache_may_link_both_files(split_model, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(list(split_model.parent.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(str(number))))
    assert (wb.load(tmp_path / "snapshot" / "m.onnx")["w"].array == WEIGHTS).all()


def with_initializer(tensor):
    proto = model("g () => (float[] w) { }")
    proto.graph.initializer.append(tensor)
    return proto


@pytest.mark.parametrize("dtype", ["i4", "u2", "f4e2m1", "f8e5m2", "bf16", "bool", "u64"])
def test_weights_of_any_type_come_back(dtype):
    data = wb.constant(np.arange(99).reshape(9, 11) % 3, dtype)
    saved = exported(wb.Graph([], [data]))
    assert (numpy_helper.to_array(saved.graph.initializer[0]) == data.array).all()
    assert_same(interpret(wb.load(saved), []), [data.array])


def test_sparse_weights():
    proto = model("g () => (float[2,2] w) { }")
    values, places = numpy_helper.from_array(np.float32([5]), "w"), np.array([[1, 0]])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [2, 2])
    proto.graph.sparse_initializer.append(sparse)
    assert interpret(wb.load(proto), [])[0].tolist() == [[0, 0], [5, 0]]


def calls(depth, width):
    """Function i calls function i - 1 `width` times."""
    header = '<domain: "lab", opset_import: ["" : 17, "lab" : 1]>'
    text = f"g (float[1] x) => (float[1] y) {{ y = lab.F{depth}(x) }}"
    text += f"{header} F0 (a0) => (a1) {{ a1 = Neg(a0) }}"
    for i in range(depth):
        body = " ".join(f"a{n + 1} = lab.F{i}(a{n})" for n in range(width))
        text += f"{header} F{i + 1} (a0) => (a{width}) {{ {body} }}"
    return text


def one_output(nodes):
    return f"g (float[3] x) => (float[3] y) {{ {nodes} }}"


FAULTS = {
    "cycle through the (Add|Neg) node": one_output("a = Add(x, b) b = Neg(a) y = Relu(b)"),
    "'y' reads 'ghost', which nothing produces": one_output("y = Add(x, ghost)"),
    "Nothing produces the output 'y'": one_output("z = Neg(x)"),
    "'y' is produced twice": one_output("y = Neg(x) y = Relu(x)"),
    "Concat node 'y' is invalid.*axis": one_output("y = Concat(x, x)"),
    "Transpose node 'y' is invalid.*permute": one_output("y = Transpose<perm=[1,0]>(x)"),
    "'x' is declared with .* over the limit": "g (float[9999999,9999999] x) => (float[] x) { }",
    "rank 33; the limit is 32": f"g (float[{','.join('1' * 33)}] x) => (float[] x) {{ }}",
    "nest deeper than the limit of 32": calls(33, 1),
    "more than the limit of 2,000,000 nodes": calls(30, 2),
    "function calls itself": calls(1, 1).replace("= lab.F0", "= lab.F1"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(model(FAULTS[message], domains=["lab"]).SerializeToString())
    with pytest.raises(wb.WorkbenchError, match=f"bad.onnx.*{message}"):
        wb.load(tmp_path / "bad.onnx")


@pytest.mark.parametrize("data", [{"raw_data": bytes(8)}, {"float_data": [1, 2]}])
def test_a_tensor_with_less_data_than_it_declares(data):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[2**19, 2**19], **data)
    with pytest.raises(wb.WorkbenchError, match="ensor 'w'"):
        wb.load(with_initializer(tensor))


def test_subgraphs_nested_past_the_limit(tmp_path):
    proto = model("g (bool c) => (bool y) { }")
    graph = proto.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If", input=["c"], output=["y"]).attribute.add(type=5).g
        graph.name = "inner"
    (tmp_path / "deep.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(wb.WorkbenchError, match="nest deeper than the limit"):
        wb.load(tmp_path / "deep.onnx")


def test_names_that_are_not_utf8(tmp_path):
    whole = model("g (float[QQ] x) => (float[QQ] yQQ) { yQQ = Neg(x) }").SerializeToString()
    (tmp_path / "latin.onnx").write_bytes(whole.replace(b"QQ", b"\xe9\xe8"))
    assert wb.load(exported(wb.load(tmp_path / "latin.onnx"))).output_names == (r"y\xe9\xe8",)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = (DATA / "onnx_cases" / "if_captures_outer_value.onnx").read_bytes()
    for length in range(2, len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(wb.WorkbenchError, match="truncated"):
            wb.load(tmp_path / "cut.onnx")


@pytest.mark.parametrize("rounds", [30, pytest.param(1500, marks=pytest.mark.long)])
def test_a_damaged_file_gives_a_graph_or_our_error(rounds, tmp_path):
    chance, outcomes = random.Random(0), set()
    for source in sorted((DATA / "onnx_cases").glob("*.onnx")):
        for _ in range(rounds):
            data = bytearray(source.read_bytes())
            data[chance.randrange(len(data))] = chance.choice([0, 1, 2, 7, chance.randrange(256)])
            (tmp_path / "damaged.onnx").write_bytes(data)
            try:
                graph = wb.load(tmp_path / "damaged.onnx")
                outcomes.add(type(graph))
                wb.to_text(graph)
                to_model(graph)
            except wb.WorkbenchError:
                outcomes.add(wb.WorkbenchError)
    assert outcomes == {wb.Graph, wb.WorkbenchError}
