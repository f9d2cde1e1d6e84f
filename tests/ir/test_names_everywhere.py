"""A tensor's name works wherever a node's name is taken."""

import pytest

import workbench as wb
from tests.ui.models import exported
from workbench.kernel_lab.editor import find_kernel
from workbench.passes.precision.lossy import LossyPass

TENSOR, NODE = "/block/conv_output_0", "/block/conv"


def test_why_not():
    trace = wb.optimize(exported())
    assert wb.why_not(trace, TENSOR).node.name == NODE


@pytest.mark.parametrize("key", [TENSOR, "Conv", "group=4"])
def test_a_kernel(key):
    executable = wb.compile(exported(), target="portable")
    kernel = find_kernel(executable.kernels, key)
    assert NODE in kernel.origins
    executable.choose_kernel(key, kernel.candidate)


def test_keep():
    graph = exported()
    kept = map(graph.node, LossyPass(keep=[TENSOR, "Relu"]).kept(graph))
    assert {node.name for node in kept} == {NODE, "/block/relu", "/block/relu_1"}
