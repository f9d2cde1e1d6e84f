"""How much of each engine's kernel time is traced to source nodes.

    python -m tests.benchmarks.peer_profiles FOLDER [NAME ...]

The folder holds NAME.onnx and NAME.inputs.npz. "Traced" is the share of kernel time that has
source nodes. Since any guess would raise that, two more columns test the tracing itself:

- "Products" counts the source's convolutions and matrix products that lie in a kernel whose own
  type, as the engine gives it, can compute one.
- "Agrees" is for a profile file, which has no edges or tensor names: the share of kernel time
  that is traced to exactly the nodes that ONNX Runtime's optimised graph gives.

The exit status is 1 if less than 90% is traced.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.backends.peers import PEERS, import_peer
from workbench.common.wording import table

LEAST_TRACED = 0.9
MODELS = ("resnet50", "minilm", "dinov2", "distilgpt2")
PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "MatMulInteger", "MatMulNBits")
CAN_MULTIPLY = re.compile("Conv(?!ert)|Deconv|MatMul|Gemm|FullyConnected|Attention|Subgraph")


def share(profile, test):
    times = [(counter.time.median, test(counter)) for counter in profile.counters]
    return sum(time for time, passes in times if passes) / sum(time for time, _ in times)


def products(profile):
    nodes = profile.executable.graph.order
    wanted = {
        n.origin.name for n in nodes if n.origin.source and n.origin.source.op_type in PRODUCTS
    }
    found = {name for c in profile.counters if CAN_MULTIPLY.search(c.op) for name in c.origins}
    return f"{len(wanted & found)} of {len(wanted)}"


def recorded(path, graph, feed):
    onnxruntime = import_peer("onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/run"
        session = onnxruntime.InferenceSession(path, options)
        for _ in range(4):
            session.run(None, feed)
        return wb.load(session.end_profiling(), model=graph)


def measure(path):
    graph, feed = wb.load(path), dict(np.load(path.with_suffix(".inputs.npz")))
    origins = {}
    for peer in PEERS:
        with wb.compile(graph, peer) as executable:
            profile = executable.profile(feed, iterations=3)
        origins[peer] = {counter.name: counter.origins for counter in profile.counters}
        yield peer, profile, ""
    profile = recorded(path, graph, feed)
    agrees = share(profile, lambda c: c.origins == origins["onnxruntime"].get(c.name))
    yield "profile file", profile, f"{agrees:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    rows, least = [], 1.0
    for name in arguments.names:
        for source, profile, agrees in measure(arguments.folder / f"{name}.onnx"):
            traced = share(profile, lambda counter: bool(counter.origins))
            least = min(least, traced)
            kernels = str(len(profile.counters))
            rows.append([name, source, kernels, f"{traced:.1%}", products(profile), agrees])
    print(*table(["Model", "From", "Kernels", "Traced", "Products", "Agrees"], rows), sep="\n")
    return int(least < LEAST_TRACED)


if __name__ == "__main__":
    sys.exit(main())
