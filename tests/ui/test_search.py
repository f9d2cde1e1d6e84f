import pytest

import workbench as wb
from tests.ui.models import branching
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
    assert [node.name for node in index.find(query)] == names


def test_a_hit_in_a_body_finds_its_owner():
    assert [node.name for node in SearchIndex(branching()).find("tanh")] == ["choose"]
