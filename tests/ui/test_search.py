import pytest

import workbench as wb
from tests.ui.models import branching, exported
from workbench import ops
from workbench.ui.search import SearchIndex


@pytest.fixture(scope="module")
def index():
    x = wb.parameter("x", "f32", (1, 3, 128, 1280))
    y = ops.MaxPool(kernel=(2, 2), strides=(2, 2))(x, name="shrink")
    y = ops.Transpose((0, 1, 3, 2))(ops.Relu()(y, name="after_transpose"), name="flip")
    return SearchIndex(wb.Graph([x], {"out": y}))


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("SHRINK", ["shrink"]),
        ("transpose", ["flip", "after_transpose"]),
        ("op:transpose", ["flip"]),
        ("name:transpose", ["after_transpose"]),
        ("64x640", ["shrink", "after_transpose"]),
        ("[640, 64]", ["flip", "out"]),
        ("f32[1, 3, 128, 1280]", ["x"]),
        ("128x128", []),
        ("strides = [2, 2]", ["shrink"]),
        ("perm=0,1,3,2", ["flip"]),
        ("relu 64×640", ["after_transpose"]),
        ("([", []),
        ("", []),
    ],
)
def test_queries(index, query, names):
    assert [hit.node.name for hit in index.find(query)] == names


def test_a_hit_in_a_body_is_that_node():
    (hit,) = SearchIndex(branching()).find("tanh")
    assert (hit.node.op.label, hit.role, hit.owner.node.name) == ("Tanh", "then_body", "choose")


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("/block/conv_output_0", ["/block/conv"]),
        ("onnx::Cast_7", ["/block/norm"]),
        ("LayerNormalization", ["/block/norm"]),
        ("op:cast", ["/block/narrow"]),
        ("group=4", ["/block/conv"]),
        ("groups=4", ["/block/conv"]),
        ("group=40", []),
        ("kernel_shape=3x3", ["/block/conv"]),
        ("epsilon=1e-5", ["/block/norm"]),
        ("epsilon=0.00001", ["/block/norm"]),
        ("to=10", ["/block/narrow"]),
    ],
)
def test_the_files_own_words(query, names):
    assert [hit.node.name for hit in SearchIndex(exported()).find(query)] == names


def test_the_files_words_find_the_kernel_that_a_node_went_into():
    graph = wb.compile(exported(), target="portable").trace.graph
    for query in ("/block/conv_output_0", "op:conv group=4"):
        assert "Convolution" in SearchIndex(graph).find(query)[0].node.op.label
