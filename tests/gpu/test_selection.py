"""Which kernel runs, and why the others do not. Nothing is built here."""

import numpy as np
import pytest

import workbench as wb
from tests.gpu.machines import TARGETS, compiled, device_for, planned
from workbench import ops
from workbench.bench.kernel_cases import KINDS, Cases, Sampler


def convolution(channels, features, taps, side=14, dtype="f32", groups=1, batch=1):
    x = wb.parameter("x", dtype, (batch, channels, side, side))
    filters = np.ones((features, channels // groups, taps, taps), x.dtype.numpy)
    return wb.Graph([x], [ops.convolution(x, filters, padding=taps // 2, groups=groups)])


def heavy(kernels):
    return next(kernel for kernel in kernels if kernel.node.op.label != "Reorder")


@pytest.mark.parametrize(
    ("graph", "on_intel", "elsewhere"),
    [
        (convolution(3, 32, 7), "conv_first_layer", "conv_tiled"),
        (convolution(32, 32, 1), "conv_1x1", "conv_tiled"),
        (convolution(32, 32, 3), "conv_blocked", "conv_tiled"),
        (convolution(32, 32, 3, groups=32), "depthwise_blocked", "depthwise_tiled"),
        (convolution(32, 32, 3, dtype="f64"), "convolution", "convolution"),
    ],
)
def test_each_kind_of_convolution_has_its_kernel(graph, on_intel, elsewhere):
    assert [heavy(planned(graph, target)).candidate for target in TARGETS] == [on_intel, elsewhere]


def test_blocks_last_across_a_network_with_one_visible_reorder():
    x = y = wb.parameter("x", "f32", (1, 3, 16, 16))
    for channels, taps in [(3, 3), (24, 1), (24, 3)]:
        y = ops.relu(ops.convolution(y, np.ones((24, channels, taps, taps), np.float32)))
    kernels = planned(wb.Graph([x], [ops.max_pool(y, 2)]), "intel-gpu")
    names = ["conv_first_layer", "conv_1x1", "conv_blocked", "pool_blocked", "reorder_tiled"]
    assert [kernel.candidate for kernel in kernels] == names
    assert [str(kernel.node.type.layout) for kernel in kernels] == ["blocked16"] * 4 + ["None"]
    assert kernels[-1].node.op.label == "Reorder"


@pytest.mark.parametrize(
    ("limits", "chosen", "loser", "reason"),
    [
        ({}, "conv_blocked", "conv_1x1", "not one pixel"),
        ({"sub_group_sizes": (8, 32)}, "conv_tiled", "conv_blocked", "no sub-groups of 16"),
        ({"max_group_size": 8}, "convolution", "conv_tiled", "the device allows 8"),
        (
            {"sub_group_sizes": (), "local_memory_bytes": 1024},
            "convolution",
            "conv_tiled",
            "local memory, and the device has 1024",
        ),
    ],
)
def test_selection_follows_the_limits_and_gives_reasons(limits, chosen, loser, reason):
    kernel = heavy(planned(convolution(32, 32, 3), "intel-gpu", **limits))
    assert kernel.candidate == chosen and reason in kernel.declined[loser]


def test_a_kernel_leaves_the_driver_some_local_memory():
    """With heads of 96, 32 queries and 64 keys would take NVIDIA's 48 KiB to the byte."""
    heads = wb.parameter("heads", "f32", (8, 32, 512, 96))
    graph = wb.Graph([heads], [ops.attention(heads, heads, heads)])
    [roomy], [exact] = (planned(graph, "gpu", local_memory_bytes=n) for n in (50000, 49152))
    assert "#define TILE_KEYS 64" in roomy.source and "#define TILE_KEYS 32" in exact.source


def test_f16_block_reads_need_their_extension():
    extensions = device_for("intel-gpu").extensions - {"cl_intel_subgroups_short"}
    kernel = heavy(planned(convolution(32, 32, 3, dtype="f16"), "intel-gpu", extensions=extensions))
    assert kernel.candidate == "conv_tiled"
    assert "cl_intel_subgroups_short" in kernel.declined["conv_blocked"]


def test_the_intel_target_is_refused_without_sub_groups():
    with pytest.raises(wb.WorkbenchError, match="needs cl_intel_subgroups"):
        compiled(convolution(3, 8, 1), "intel-gpu", extensions=frozenset())


def test_one_node_can_be_given_another_kernel():
    executable = compiled(convolution(32, 32, 3, batch="n"), "intel-gpu")
    node = heavy(executable.kernels).node
    executable.choose_kernel(node, "conv_tiled", tile="32x32", splits=2)
    kernel = heavy(executable.kernels)
    assert (kernel.candidate, kernel.group) == ("conv_tiled", (64,))
    assert kernel.declined["conv_blocked"] == "conv_tiled came first, by user"


@pytest.mark.parametrize("target", TARGETS)
def test_a_late_layer_at_batch_1_still_fills_the_device(target):
    graph = convolution(512, 512, 3, side=7)
    [alone], [shared] = (heavy(planned(graph, target, compute_units=n)).work for n in (1, 96))
    assert shared >= 96 * 112 and shared >= 4 * alone


@pytest.mark.parametrize("target", TARGETS)
def test_new_extents_need_no_new_kernel(target):
    x, image = (
        wb.parameter("x", "f32", ("b", "s", 512)),
        wb.parameter("i", "f32", ("b", 64, "h", "w")),
    )
    weights = np.ones((512, 512), np.float32)
    heads = ops.layer_norm(x @ weights, weights[0]).reshape(x.shape[0], x.shape[1], 8, 64)
    heads = heads.transpose(0, 2, 1, 3)
    features = ops.convolution(
        image, np.ones((64, 64, 3, 3), np.float32), strides=2, padding="same"
    )
    scores = ops.softmax(x @ x.transpose(0, 2, 1)) @ x
    outputs = [ops.attention(heads, heads, heads), ops.mean(scores, 1), ops.max_pool(features, 1)]
    graph = wb.Graph([x, image], outputs)
    extents = [(1, 1, 1, 1), (1, 3, 8, 7), (2, 128, 56, 56), (64, 2000, 301, 640)]
    plans = [planned(graph, target, [(b, s, 512), (b, 64, h, w)]) for b, s, h, w in extents]
    sources = [[kernel.source for kernel in plan if kernel.family in TARGETS] for plan in plans]
    assert len(sources[0]) >= 9 and all(each == sources[0] for each in sources)


@pytest.mark.parametrize("target", TARGETS)
def test_no_kernel_computes_in_double_or_half(target):
    kernels = planned(Cases.draw(KINDS, Sampler(0)).graph, target)
    text = "".join(kernel.source for kernel in kernels)
    assert "double" not in text and "cl_khr_fp16" not in text
