"""Plants seeded faults in rules and kernels of real models. Is each caught at its own step?

    python -m tests.benchmarks.planted_faults FOLDER [--seed N]

The folder holds minilm, distilgpt2, resnet50 and smollm_int4, as NAME.onnx and NAME.inputs.npz.
Each model gets seven wrong rules and three wrong kernels. One of the rules works in the branch of
an If that the inputs never take. The status is 1 if a fault is missed or a right step is blamed.
"""

import argparse
import dataclasses
import itertools
import re
import sys
from pathlib import Path

import numpy as np

import workbench as wb
from workbench import ops
from workbench.common.wording import table
from workbench.ir import inline
from workbench.rewrite import Label, Rule

MODELS = ("minilm", "distilgpt2", "resnet50", "smollm_int4")
RULES_EACH, KERNELS_EACH = 7, 3
LEAST_EFFECT = 1e-4  # of an output's norm; an edit that does less may be in dead code


def with_setting(y, name, factor):
    settings = tuple((key, x * factor if key == name else x) for key, x in y.op.settings)
    return dataclasses.replace(y.op, settings=settings)(*y.inputs)


def with_weights(y, change, position=1):
    operands = list(y.inputs)
    operands[position] = wb.constant(change(operands[position].array.copy()))
    return y.op(*operands)


def with_first_doubled(data):
    data.flat[0] *= 2
    return data


def without_one_weight(data):
    data.flat[np.abs(data).argmax()] = 0
    return data


def is_a(*labels):
    return lambda y: y.op.label in labels


def has_weights(y):
    return is_a("MatMul", "Convolution")(y) and y.inputs[1].is_constant


def is_masked(y):
    return is_a("Attention")(y) and len(y.inputs) == 4


# For each kind: where it can be planted, and what it puts there.
RULE_FAULTS = {
    "masked_attention_unscaled": (
        is_masked,
        lambda y: dataclasses.replace(y.op, scale=1.0)(*y.inputs),
    ),
    "mask_dropped": (is_masked, lambda y: y.op(*y.inputs[:3])),
    "grouped_attention_scale_off": (
        is_a("GroupQueryAttention"),
        lambda y: with_setting(y, "scale", 1.01),
    ),
    "one_weight_lost": (has_weights, lambda y: with_weights(y, without_one_weight)),
    "weights_through_f16": (
        has_weights,
        lambda y: with_weights(y, lambda w: w.astype("f2").astype("f4")),
    ),
    "filter_flipped": (
        lambda y: is_a("Convolution")(y) and y.inputs[1].shape[-1] > 1,
        lambda y: with_weights(y, lambda w: w[..., ::-1]),
    ),
    "bias_dropped": (
        lambda y: is_a("Convolution")(y) and len(y.inputs) == 3,
        lambda y: y.op(*y.inputs[:2]),
    ),
    "nibbles_swapped": (
        is_a("MatMulNBits"),
        lambda y: with_weights(y, lambda w: (w >> 4) | (w << 4)),
    ),
    "one_block_scale_doubled": (
        is_a("MatMulNBits"),
        lambda y: with_weights(y, with_first_doubled, position=2),
    ),
    "epsilon_too_large": (
        is_a("LayerNorm", "RMSNorm"),
        lambda y: dataclasses.replace(y.op, epsilon=1e-2)(*y.inputs),
    ),
    "other_gelu": (is_a("Gelu"), lambda y: ops.gelu(y.inputs[0], not y.op.approximate)),
    "gelu_for_silu": (is_a("Silu"), lambda y: ops.gelu(y.inputs[0])),
    "leaky_relu": (is_a("Relu"), lambda y: ops.LeakyRelu(1e-3)(y.inputs[0])),
    "residual_subtracted": (
        lambda y: is_a("Add")(y) and y.inputs[0].shape == y.inputs[1].shape,
        lambda y: y.inputs[0] - y.inputs[1],
    ),
    "transpose_by_reshaping": (is_a("Transpose"), lambda y: y.inputs[0].reshape(ops.shape_of(y))),
}

# For each kind: a piece of a kernel's text, and what takes its place.
KERNEL_FAULTS = {
    "products_too_large": (r"fma\(a, b, sum\)", "fma(a, b * 1.01f, sum)"),
    "sum_subtracted": (r"fma\(a, b, sum\)", "fma(-a, b, sum)"),
    "unbiased_variance": (r"/ \(float\)LENGTH \+ EPSILON", "/ (float)(LENGTH - 1) + EPSILON"),
    "inaccurate_exp": (r"-0\.693359375f", "-0.683359375f"),
    "scale_off": (r"(#define SCALE) (.*)", r"\1 (1.05f * \2)"),
}


def planted_rule(kind, graph, random):
    """Goes wrong at one of the places in `graph` that suit it, and at no other."""
    suits, build = RULE_FAULTS[kind]
    places = [node for node in graph.order if node.types and suits(graph[node.id])]
    target, turns = random.integers(len(places)), itertools.count()

    def function(root):
        return build(root) if suits(root) and next(turns) == target else None

    function.__name__ = kind
    return Rule(Label("y"), function)


def in_untaken_branch(graph):
    """The model as the `then` body of an If, whose condition is a further, last input."""
    inputs = [wb.parameter(x.name, x.dtype, x.shape) for x in graph.inputs]
    flag, nothing = wb.parameter("taken", "bool", ()), wb.constant(np.zeros(1, "f4"))
    first_output = lambda *operands: inline(graph, operands)[0].reshape(-1)  # noqa: E731
    return wb.Graph([*inputs, flag], ops.if_else(flag, first_output, lambda *_: nothing, *inputs))


def wrong_steps(trace):
    return [step.rule for step in trace.steps if step.check.verdict == "wrong"]


def plant_in_rules(optimized, inputs, random):
    graph = optimized.graph
    values = [graph[node.id] for node in graph.order if node.types]
    suited = [kind for kind, (suits, _) in RULE_FAULTS.items() if any(map(suits, values))]
    # Attention is listed first, so it is always among them. All get a turn before any gets two.
    kinds = itertools.cycle([suited[0], *random.permutation(suited[1:])])
    for kind in itertools.islice(kinds, RULES_EACH - 1):
        passes = [planted_rule(kind, graph, random), "default"]
        trace = wb.optimize(optimized, passes, check=True, inputs=inputs)
        yield "rule", kind, wrong_steps(trace) == [kind]
    kind = suited[0]
    passes = [planted_rule(kind, graph, random), "default"]
    trace = wb.optimize(in_untaken_branch(graph), passes, True, inputs=inputs | {"taken": False})
    yield "rule in an If", kind, wrong_steps(trace) == [kind]


def plant_in_kernels(executable, inputs, random):
    (expected, *_), planted = executable(inputs), 0
    for kind in itertools.islice(itertools.cycle(random.permutation(list(KERNEL_FAULTS))), 20):
        pattern, replacement = KERNEL_FAULTS[kind]
        kernels = [kernel for kernel in executable.kernels if re.search(pattern, kernel.source)]
        if not kernels:
            continue
        kernel = kernels[random.integers(len(kernels))]
        executable.replace_kernel(kernel, re.sub(pattern, replacement, kernel.source))
        change = np.linalg.norm(executable(inputs)[0] - expected)
        if not change <= LEAST_EFFECT * np.linalg.norm(expected):
            rows = wb.compare(executable, inputs).tensors
            blamed = {row.node.id for row in rows if row.verdict == "wrong"}
            yield "kernel", kind, blamed == {kernel.node.id}
            planted += 1
        executable.revert_kernel(kernel)
        if planted == KERNELS_EACH:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random, rows, alarms = np.random.default_rng(arguments.seed), [], 0
    for name in arguments.names:
        graph = wb.load(arguments.folder / f"{name}.onnx")
        inputs = dict(np.load(arguments.folder / f"{name}.inputs.npz"))
        optimized = wb.optimize(graph)
        with wb.compile(optimized) as executable:
            steps = wb.analysis.check_trace(executable, inputs).verdicts
            tensors = wb.compare(executable, inputs).verdicts
            print(f"{name}, with no fault. Steps: {steps}. Tensors: {tensors}.", flush=True)
            alarms += steps.wrong + tensors.wrong
            found = [*plant_in_rules(optimized, inputs, random)]
            found += plant_in_kernels(executable, inputs, random)
        rows += [[name, place, kind, "caught" if ok else "MISSED"] for place, kind, ok in found]
    caught, kinds = sum(row[3] == "caught" for row in rows), {row[2] for row in rows}
    print("\n".join(table(["model", "in", "fault", "at its own step"], rows)))
    print(f"{caught} of {len(rows)} faults of {len(kinds)} kinds caught; {alarms} false alarms.")
    return int(caught < len(arguments.names) * (RULES_EACH + KERNELS_EACH) or alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
