"""A loop whose slice bounds change on each turn, beside ONNX Runtime.

Usage: python tests/benchmarks/bags.py [BAGS]
The model is the loop that torch's TorchScript exporter writes for an EmbeddingBag.
"""

import sys
import timeit

import numpy as np
import onnx.numpy_helper
import onnx.parser
import onnxruntime

import workbench as wb

MODEL = """<ir_version: 9, opset_import: ["": 17]>
bags (int64[n] ids, int64[b] starts, int64[b] ends, int64 count) => (float[b, 64] means) {
    axes = Constant<value_ints = [0]>()
    going = Constant<value = bool {1}>()
    means = Loop<body = bag (int64 turn, bool went) => (bool goes, float[64] mean) {
        goes = Identity(went)
        start = Gather(starts, turn)
        end = Gather(ends, turn)
        first = Unsqueeze(start, axes)
        last = Unsqueeze(end, axes)
        picked = Slice(ids, first, last, axes)
        rows = Gather(table, picked)
        mean = ReduceMean<axes = [0], keepdims = 0>(rows)
    }>(count, going)
}"""


def main():
    count, rng = int(sys.argv[1]) if sys.argv[1:] else 1000, np.random.default_rng(0)
    model, table = onnx.parser.parse_model(MODEL), rng.standard_normal((5000, 64), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    bounds = np.cumsum([0, *rng.integers(1, 40, count)])
    ids = rng.integers(0, len(table), bounds[-1])
    inputs = {"ids": ids, "starts": bounds[:-1], "ends": bounds[1:], "count": np.array(count)}
    executable = wb.compile(wb.load(model))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    engines = {"ours": lambda: executable(inputs), "onnxruntime": lambda: session.run(None, inputs)}
    np.testing.assert_allclose(*(run()[0] for run in engines.values()), atol=1e-5)
    for name, run in engines.items():
        print(f"{name}: {1e3 * np.median(timeit.repeat(run, number=1, repeat=15)):.1f} ms")


if __name__ == "__main__":
    main()
