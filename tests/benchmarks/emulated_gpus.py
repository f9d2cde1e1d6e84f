"""Real models on each emulated Intel GPU: `python -m tests.benchmarks.emulated_gpus MODEL.onnx ...`

For each model and GPU it prints:
- the error against the interpreter: the norm of the change in an output over that output's norm;
- how many distinct kernels `ocloc` builds as they stand, and each that fails or spills;
- the share of the products' arithmetic in nodes whose assembly has `dpas`, and `dp4a`.

`MODEL.onnx:f16` converts the model to f16 first. Inputs come from MODEL.inputs.npz.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.intel_gpus import GPUS
from workbench.backends.opencl.lowered_ops import anchor_of
from workbench.backends.opencl.tools.intel_compiler import build_for
from workbench.numerics import loss
from workbench.runtime.inputs import bind_dims, prepare_inputs

INSTRUCTIONS = ("dpas", "dp4a")


def product_flops(executable, inputs):
    """By node id, for the nodes that are matrix products, convolutions or attention."""
    graph = executable.trace.graph
    extents = bind_dims(graph, [array.shape for array in inputs])
    found = {}
    for node in graph.order:
        op, positions = anchor_of(node)
        if op.compute_bound:
            operands = [graph.input_types(node)[n].substitute(extents) for n in positions]
            found[node.id] = op.flops(operands, [each.substitute(extents) for each in node.types])
    return found


def builds_of(kernels, gpu):
    """By source: what `ocloc` made of it, or its error."""
    builds = {}
    for kernel in kernels:
        if kernel.source not in builds:
            try:
                builds[kernel.source] = build_for(gpu, kernel.version, count_registers=False)
            except BuildError as error:
                builds[kernel.source] = error
    return builds


def report_assembly(executable, inputs, gpu):
    """Print what `ocloc` says, and return whether all built with no spills."""
    kernels = executable.kernels
    builds, faults = builds_of(kernels, gpu), {}
    uses = {name: set() for name in INSTRUCTIONS}
    for kernel in kernels:
        build = builds[kernel.source]
        if isinstance(build, BuildError) or build.spilled_bytes:
            faults.setdefault(kernel.source, f"    {kernel}: {build!s:.300}")
        for name in () if isinstance(build, BuildError) else INSTRUCTIONS:
            if build.instruction_count(name):
                uses[name].add(kernel.node.id)
    print(f"  ocloc: {len(builds) - len(faults)} of {len(builds)} kernels build with no spills")
    print(*faults.values(), sep="\n", end="\n" * bool(faults))
    flops = product_flops(executable, inputs)
    total = sum(flops.values()) or 1
    for name, nodes in uses.items():
        print(f"  {name}: {sum(flops.get(id, 0) for id in nodes) / total:.1%} of the products")
    plain = Counter()
    for id, name in {k.node.id: k.selection.choice.name for k in kernels if k.selection}.items():
        if id in flops and not any(id in nodes for nodes in uses.values()):
            plain[name] += flops[id]
    print("  neither:", ", ".join(f"{k} {n / total:.1%}" for k, n in plain.most_common()) or "-")
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--gpus", nargs="+", default=list(GPUS), choices=list(GPUS))
    parser.add_argument("--no-values", action="store_true", help="skip the interpreter")
    parser.add_argument("--no-ocloc", action="store_true")
    arguments, is_clean = parser.parse_args(), True
    for model in arguments.models:
        path = Path(model.removesuffix(":f16"))
        source = wb.load(path)
        inputs = prepare_inputs(source, [dict(np.load(path.with_suffix(".inputs.npz")))])
        passes = ["default", "convert_to_f16"] if model.endswith(":f16") else ["default"]
        trace = wb.optimize(source, passes)
        expected = None if arguments.no_values else wb.compile(trace, "interpreter")(*inputs)
        for gpu in arguments.gpus:
            with wb.compile(trace, emulate=gpu) as executable:
                outputs = executable(*inputs)
                print(f"{Path(model).name} on {gpu}: {len(executable.host_nodes)} host nodes")
                print(" ", dict(Counter(kernel.candidate for kernel in executable.kernels)))
                if expected:
                    print(f"  error: {max(map(loss, outputs, expected)):.1e}")
                if not arguments.no_ocloc:
                    is_clean &= report_assembly(executable, inputs, gpu)
                sys.stdout.flush()
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
