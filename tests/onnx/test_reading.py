import types

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx.models import assert_same, check_model, exported, floats, model, op_types, oracle
from tests.support import interpret
from workbench import ops
from workbench.formats.onnx import read_onnx
from workbench.formats.onnx.registry import find_reader
from workbench.ir import with_input_shapes

IMAGE = floats(2, 4, 7, 6)
X = "float[2,4,7,6] x"
LENGTHS = np.array([5, 2, 3], np.int32)

# The opset, the inputs, the nodes, and the arrays. What ONNX's node tests leave out.
FORMS = {
    "old_softmax": (11, X, "y = LogSoftmax<axis=2>(x)", IMAGE),
    "old_hardmax": (11, X, "y = Hardmax(x)", IMAGE),
    "old_reduction": (11, X, "y = ReduceL2<axes=[1,-1]>(x)", IMAGE),
    "old_top_k": (9, X, "y, i = TopK<k=2, axis=1>(x)", IMAGE),
    "old_split": (11, X, "z, y = Split<axis=2, split=[3,4]>(x)", IMAGE),
    "old_dropout": (7, X, "y = Dropout<ratio=0.5>(x)", IMAGE),
    "upsample": (7, X, 'y = Upsample<mode="linear", scales=[1.,1.,2.,1.5]>(x)', IMAGE),
    "resize_10": (10, X, "s = Constant<value=float[4]{1,1,0.6,2}>() y = Resize(x, s)", IMAGE),
    "group_scales": (
        18,
        f"{X}, float[2] s",
        "y = GroupNormalization<num_groups=2>(x, s, s)",
        IMAGE,
        floats(2),
    ),
    "slice_from_before_the_start": (
        17,
        X,
        """a = Constant<value_ints=[-100]>() b = Constant<value_ints=[-200]>()
           s = Constant<value_ints=[-1]>() y = Slice(x, a, b, s, s)""",
        IMAGE,
    ),
    "slice_from_a_start_that_is_an_input": (
        17,
        f"{X}, int64[1] a",
        "b = Constant<value_ints=[-9]>() s = Constant<value_ints=[-1]>() y = Slice(x, a, b, s, s)",
        IMAGE,
        np.array([-100]),
    ),
    "clip_by_a_vector": (
        17,
        "float x, float[1] a",
        "y = Clip(x, a)",
        floats(1).reshape(()),
        floats(1),
    ),
    "transposed_groups": (
        17,
        f"{X}, float[4,3,3,2] w",
        "y = ConvTranspose<group=2, strides=[2,3], dilations=[2,1], pads=[1,0,2,1]>(x, w)",
        IMAGE,
        floats(4, 3, 3, 2),
    ),
    "transposed_same_lower": (
        17,
        f"{X}, float[4,1,3,3] w",
        'y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)',
        IMAGE,
        floats(4, 1, 3, 3),
    ),
    "pool_indices": (
        17,
        X,
        """z, i = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], storage_order=1>(x)
           y = Cast<to=1>(i)""",
        IMAGE,
    ),
    "pool_larger_than_the_image": (
        11,
        X,
        "y = MaxPool<kernel_shape=[2,7], strides=[2,7]>(x)",
        IMAGE,
    ),
    "average_larger_than_the_image": (
        11,
        X,
        "y = AveragePool<kernel_shape=[8,2], strides=[2,3], count_include_pad=1>(x)",
        IMAGE,
    ),
    "roi_pool": (
        17,
        f"{X}, float[2,5] r",
        "y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, r)",
        IMAGE,
        np.array([[1, 0, 2, 9, 12], [0, 4, 4, 20, 6]], np.float32),
    ),
    "adaptive_roi_align": (
        17,
        f"{X}, float[2,4] r, int64[2] b",
        "y = RoiAlign<output_height=2, output_width=3>(x, r, b)",
        IMAGE,
        np.array([[-3, 0.5, 5, 7], [1, 1, 2.5, 2]], np.float32),
        np.array([1, 0]),
    ),
    "long_dft": (
        17,
        "float[1,1024,2] x",
        "y = DFT<inverse=1>(x)",
        floats(1, 1024, 2),
    ),
    "affine": (8, X, "s = Scale<scale=3.>(x) y = Affine<alpha=2., beta=-1.>(s)", IMAGE),
    "image_scaler": (7, X, "y = ImageScaler<scale=0.5, bias=[1.,2.,3.,4.]>(x)", IMAGE),
    "crop": (7, X, "y = Crop<border=[1,2,0,3]>(x)", IMAGE),
    "crop_to_size": (7, X, "y = Crop<border=[1,2,0,0], scale=[3,4]>(x)", IMAGE),
    "scaled_tanh": (9, X, "y = ScaledTanh<alpha=2., beta=0.5>(x)", IMAGE),
    "parametric_softplus": (9, X, "y = ParametricSoftplus<alpha=2., beta=0.5>(x)", IMAGE),
    "early_thresholded_relu": (9, X, "y = ThresholdedRelu<alpha=0.5>(x)", IMAGE),
    "early_mean_variance": (8, X, "y = MeanVarianceNormalization<across_channels=1>(x)", IMAGE),
    "early_mean": (8, X, "y = MeanVarianceNormalization<normalize_variance=0>(x)", IMAGE),
    "dynamic_slice": (
        9,
        f"{X}, int64[2] a, int64[2] b",
        "y = DynamicSlice(x, a, b)",
        *(IMAGE, np.array([1, 0]), np.array([2, -1])),
    ),
    "einsum": (
        17,
        f"{X}, float[6,4,4] w",
        'y = Einsum<equation="bc...w,wcc,bcvw->v...b">(x, w, x)',
        IMAGE / 4,
        floats(6, 4, 4),
    ),
    "lstm": (
        17,
        "float[5,3,4] x, float[2,8,4] w, float[2,8,2] r, float[2,16] b, int32[3] n, float[2,2,3] q",
        """h = Transpose<perm=[0,2,1]>(q)
           s, a, c = LSTM<hidden_size=2, direction="bidirectional", clip=0.9>(x, w, r, b, n, h, h)
           t = Add(s, a) y = Mul(t, c)""",
        *(floats(5, 3, 4), floats(2, 8, 4), floats(2, 8, 2), floats(2, 16), LENGTHS),
        floats(2, 2, 3),
    ),
    "gru": (
        17,
        "float[5,3,4] x, float[1,6,4] w, float[1,6,2] r, float[1,12] b, int32[3] n",
        """y = GRU<hidden_size=2, direction="reverse", linear_before_reset=1,
                   activations=["HardSigmoid", "ScaledTanh"],
                   activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.5]>(x, w, r, b, n)""",
        *(floats(5, 3, 4), floats(1, 6, 4), floats(1, 6, 2), floats(1, 12), LENGTHS),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_form_agrees_with_onnx_runtime(name):
    opset, inputs, nodes, *arrays = FORMS[name]
    proto = model(f"g ({inputs}) => (float[] y) {{ {nodes} }}", opset)
    proto.ir_version = 8
    check_model(proto, arrays)


def test_forms_from_before_opset_7_which_onnx_runtime_does_not_run():
    text = """g (float[2,3,4] x, float[3] b) => (float[] y) {
        t = Add<broadcast=1, axis=1, consumed_inputs=[0,0]>(x, b)
        u = Relu<consumed_inputs=[0]>(t)
        v = Reshape<shape=[0,-1]>(u)
        y = Concat(v, v)
    }"""
    x, b = floats(2, 3, 4), floats(3)
    graph, expected = (
        wb.load(model(text, 3)),
        np.tile(np.maximum(x + b[:, None], 0).reshape(2, 12), 2),
    )
    assert_same(interpret(graph, [x, b]), [expected])
    assert_same(oracle(exported(graph), [x, b]), [expected])


@pytest.mark.parametrize("length", ["20", "n"])
def test_an_stft_of_rank_2_as_torch_exports_it_is_saved_as_a_valid_one(length):
    text = f"""g (float[2,{length}] x) => (float[] y) <int64 step = {{3}}, int64 size = {{8}}> {{
        y = STFT(x, step, "", size)
    }}"""
    graph = check_model(model(text), [floats(2, 20)])
    assert op_types(exported(graph)) == ["Unsqueeze", "STFT"]


@pytest.mark.parametrize(("length", "parts"), [(1031, 1), (2 * 1031, 2), (100_003, 2)])
def test_a_dft_whose_length_has_a_large_prime_factor(length, parts):
    graph = wb.load(model(f"g (float[2,{length},{parts}] x) => (float[] y) {{ y = DFT(x) }}"))
    x = floats(2, length, parts) / np.float32(length**0.5)
    expected = np.fft.fft(x @ np.array([1, 1j])[:parts])
    np.testing.assert_allclose(interpret(graph, [x])[0] @ [1, 1j], expected, atol=2e-5)


def test_each_reader_takes_what_every_version_of_its_op_may_have():
    """Up to the newest opset that was checked. A later one's new attributes make a node opaque."""
    for schema in onnx.defs.get_all_schemas_with_history():
        reader = find_reader(schema.domain, schema.name, schema.since_version)
        if reader and schema.since_version <= 29:
            names = {n for n in schema.attributes if "string" not in n and n != "consumed_inputs"}
            reader.signature.bind_partial(*[None] * schema.min_input, **dict.fromkeys(names))


@pytest.mark.parametrize("sizes", ["", ", s"])
def test_a_split_into_very_many_parts(sizes):
    names, ones = ", ".join(f"p{i}" for i in range(100)), ", ".join("1" * 100)
    text = f"""g (float[2,100] x) => (float[] y) <int64[100] s = {{{ones}}}, int64 i = {{70}}> {{
        {names} = Split<axis=1>(x{sizes})
        all = SplitToSequence<axis=1>(x, s)
        part = SequenceAt(all, i)
        y = Sum(p3, p99, part)
    }}"""
    check_model(model(text), [floats(2, 100)])


def test_an_attribute_of_the_wrong_kind_is_named():
    proto = model('g (float[3] x) => (float[] y) { y = Concat<axis="0">(x, x) }')
    with pytest.raises(wb.WorkbenchError, match="'y'.*'axis' is STRING, and must be INT"):
        wb.load(proto)


def test_a_transform_past_the_limit_is_refused():
    text = "g (float[1,4,1] x) => (float[] y) <int64 n = {1000000007}> { y = DFT(x, n) }"
    with pytest.raises(wb.WorkbenchError, match="length 1000000007.*limit"):
        wb.load(model(text))


def test_multinomial_follows_its_logits():
    text = "g (float[1,3] x) => (int32[1,4000] y) { y = Multinomial<sample_size=4000, seed=1.>(x) }"
    (drawn,) = interpret(wb.load(model(text)), [np.log([[0.1, 0.6, 0.3]])])
    np.testing.assert_allclose(np.bincount(drawn[0]) / 4000, [0.1, 0.6, 0.3], atol=0.03)


def test_bernoulli_follows_its_chances():
    graph = wb.load(model("g (float[n] x) => (float[n] y) { y = Bernoulli<seed=1.>(x) }"))
    assert interpret(graph, [np.full(4000, 0.2)])[0].mean() == pytest.approx(0.2, abs=0.03)


RUN_TIME_AXES = "g (float[2,3] x, int64[1] a) => (float[?] y) { y = ReduceSum<keepdims=0>(x, a) }"


def test_axes_that_arrive_at_run_time_may_change_between_calls():
    x = floats(2, 3)
    graph = check_model(model(RUN_TIME_AXES), [x, np.array([0])], [x, np.array([1])])
    assert isinstance(graph.outputs[0].op, ops.Deferred)
    assert op_types(exported(graph)) == ["ReduceSum"]


def test_a_deferred_node_becomes_an_ordinary_one_once_shapes_are_given():
    proto = model("g (float[n,1,m] x) => (float[] y) { y = Squeeze(x) }")
    graph = with_input_shapes(wb.load(proto), {"x": (1, 1, 5)})
    assert graph.outputs[0].shape == (5,)
    assert not isinstance(wb.optimize(graph).graph.outputs[0].op, ops.Deferred)


def test_shapes_may_contradict_what_the_file_declares():
    proto = model("g (float[1,n,n,4] x) => (float[] y) { y = Flatten<axis=2>(x) }")
    graph = read_onnx(proto, shapes={"x": (2, None, None, 8)})
    assert interpret(graph, [floats(2, 3, 5, 8)])[0].shape == (6, 40)


def test_a_composite_is_one_node_and_saves_as_the_node_that_it_was():
    graph = wb.load(model("g (float[3] x) => (float[3] y) { y = Selu<gamma=2.>(x) }"))
    assert graph.op_counts() == {"Selu": 1}
    assert op_types(exported(graph)) == ["Selu"]


def test_anonymous_extents_are_all_different():
    proto = model("g (float[a,b] x, float[c,d] w) => (float[] y) { y = MatMul(x, w) }")
    dims = [dim for x in proto.graph.input for dim in x.type.tensor_type.shape.dim]
    dims[0].dim_param = dims[1].dim_param = "?"
    dims[2].dim_value = dims[3].dim_value = -1
    check_model(proto, [floats(2, 3), floats(3, 4)])


def test_stale_declared_shapes_are_ignored():
    text = "g (float[n] x) => (float[1] y) <float[7,7] t> { t = Relu(x) y = Neg(t) }"
    x = floats(3)
    assert_same(interpret(wb.load(model(text)), [x]), [-np.maximum(x, 0)])


def test_nodes_may_be_in_any_order_and_unused_ones_stay():
    text = "g (float[3] x) => (float[3] y) { y = Neg(t) unused = Exp(t) t = Relu(x) }"
    assert wb.load(model(text)).op_counts() == {"Negative": 1, "Exp": 1, "Relu": 1}


def test_names_and_scopes():
    proto = model("g (float[3] x) => (float[] y) { t = Relu(x) u = Neg(t) y = Size(u) }")
    first, second, third = proto.graph.node
    first.name, second.name = "/block.0/act/Relu", "node_neg"
    nowhere = "['_empty_nn_module_stack_from_metadata_hook', 'size']"
    third.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=nowhere)
    scopes = "['', 'net', 'net.block.1', 'net.block.1.act', 'neg']"
    second.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    for graph in (wb.load(proto), wb.load(exported(wb.load(proto)))):
        assert graph.node("/block.0/act/Relu").scope == "block.0/act"
        assert graph.node("node_neg").scope == "net/block.1/act"
    size = wb.load(proto).outputs[0]
    assert size.node.scope == ""
    assert size.node.origins == size.inputs[0].node.origins == ("y",)


def test_local_functions_are_inlined_with_their_attributes():
    text = """
        g (float[3] x) => (float[3] y) { t = lab.Twice<slope=0.5>(x) y = lab.Twice(t) }
        <domain: "lab", opset_import: ["" : 17, "lab" : 1]>
        Twice <slope: float = 3.0> (a) => (c) {
            b = lab.Leak<k: float = @slope>(a)
            c = lab.Leak<k: float = @slope>(b)
        }
        <domain: "lab", opset_import: ["" : 17]>
        Leak <k> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }
    """
    graph, x = wb.load(model(text, domains=["lab"])), np.array([-8, 0, 1], np.float32)
    assert interpret(graph, [x])[0].tolist() == [-18, 0, 1]
    assert graph.outputs[0].node.scope == "y/c"


def test_takes_what_torch_exports():
    program = types.SimpleNamespace(model_proto=model(RUN_TIME_AXES))
    assert wb.load(program).input_names == ("x", "a")
    with pytest.raises(wb.WorkbenchError, match="ModelProto.*got dict"):
        wb.load({})
