"""Gradients of an imported model beside PyTorch's: their error, and the time of a step.

Usage: python tests/benchmarks/training.py FOLDER resnet50|minilm [PYTHON_WITH_TORCH]
FOLDER holds NAME.onnx and NAME.inputs.npz. A step is one forward and backward pass, which gives
the gradient of every weight. The two engines take turns, in processes of their own.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.autodiff.weights import named_leaves

ROUNDS, STEPS = 5, 4


def counterparts(graph, reference):
    """For each of PyTorch's weights, the graph's constant with its data, and its gradient."""
    constants = {
        name: graph[node].array
        for name, node in named_leaves(graph).items()
        if graph[node].is_constant
    }
    found = {}
    for key in (key.removeprefix("weight ") for key in reference if key.startswith("weight ")):
        weight, gradient = reference[f"weight {key}"], reference[f"gradient {key}"]
        for name, array in constants.items():
            if name not in found and np.array_equal(array, weight):
                found[name] = gradient
                break
            if name not in found and np.array_equal(array, weight.T):  # as exporters store them
                found[name] = gradient.T
                break
        else:
            sys.exit(f"The graph has no constant for {key}.")
    return found


def main(folder, name, python=sys.executable):
    command = [python, str(Path(__file__).with_name("training_reference.py")), folder, name]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        assert peer.stdout.readline() == "ready\n"
        reference = dict(np.load(f"{folder}/{name}.torch.npz"))
        inputs = dict(np.load(f"{folder}/{name}.inputs.npz"))
        graph = wb.load(f"{folder}/{name}.onnx", {key: x.shape for key, x in inputs.items()})
        expected = counterparts(graph, reference)
        step = wb.compile(
            wb.grad(weights_as_inputs(graph, expected), list(expected), {0: reference["seed"]})
        )
        inputs |= {key: np.array(graph[named_leaves(graph)[key]].array) for key in expected}
        report_errors(expected, step(inputs))
        print(f"on {step.device_name}; host nodes: {len(step.host_nodes)}")

        ours, theirs = [], []
        for _ in range(ROUNDS):
            for _ in range(STEPS):
                began = time.perf_counter()
                step(inputs)
                ours.append(time.perf_counter() - began)
            time.sleep(0.3)  # idle thread pools spin for a while
            for _ in range(STEPS):
                print(file=peer.stdin, flush=True)
                theirs.append(float(peer.stdout.readline()))
            time.sleep(0.3)
    mine, other = statistics.median(ours), statistics.median(theirs)
    print(f"step: {mine * 1e3:.0f} ms, PyTorch {other * 1e3:.0f} ms, ratio {mine / other:.2f}")
    return step, inputs


def weights_as_inputs(graph, names):
    """As in training, where no pass may fold them and no kernel can pack them beforehand."""
    leaves = named_leaves(graph)
    weights = {
        leaves[name].id: wb.parameter(name, "f32", leaves[name].type.shape) for name in names
    }
    values = wb.ir.replay(graph, {wb.ir.Ref(id): weight for id, weight in weights.items()})
    inputs = [values[x.ref] for x in graph.inputs]
    return wb.Graph([*inputs, *weights.values()], [values[graph.outputs[0].ref]])


def report_errors(expected, results):
    pairs = list(zip(expected.values(), results, strict=True))
    norms = [np.linalg.norm(theirs) for theirs, _ in pairs]
    errors = [np.linalg.norm(ours - theirs) for theirs, ours in pairs]
    # A key's bias has no effect on attention: its true gradient is zero, and both give noise.
    real = [e / n for e, n in zip(errors, norms, strict=True) if n > 1e-6 * max(norms)]
    overall = np.linalg.norm(errors) / np.linalg.norm(norms)
    print(f"{len(pairs)} weights; relative error over all {overall:.1e}")
    print(f"worst weight {max(real):.1e}, leaving out {len(pairs) - len(real)} with no gradient")


if __name__ == "__main__":
    main(*sys.argv[1:])
