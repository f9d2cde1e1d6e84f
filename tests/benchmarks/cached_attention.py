"""The attention of a decoder alone, with its cache updated in place, beside ONNX Runtime.

python -m tests.benchmarks.cached_attention [LAYERS HEADS KV_HEADS DEPTH]

The default is SmolLM2-135M's shape. The table is in docs/kernels.md.
"""

import os
import statistics
import sys
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.backends.opencl import OpenCLBackend

STEPS = [(128, 0), (1024, 0), (1, 128), (1, 2000)]  # new tokens, and past ones
CAPACITY = 2048


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model(layers, heads, groups, depth):
    """Each layer has a cache of its own, and all read one packed input."""
    info, f32 = helper.make_tensor_value_info, TensorProto.FLOAT
    nodes = [
        helper.make_node("Shape", ["mask"], ["width"], start=1),
        helper.make_node("Cast", ["width"], ["total"], to=TensorProto.INT32),
    ]
    inputs = [
        info("x", f32, ["batch", "new", (heads + 2 * groups) * depth]),
        info("last", TensorProto.INT32, ["batch"]),
        info("mask", TensorProto.INT64, ["batch", "total"]),
    ]
    options = {
        "domain": "com.microsoft",
        "num_heads": heads,
        "kv_num_heads": groups,
        "do_rotary": 1,
    }
    presents = []
    for n in range(layers):
        past, present = ([f"{tense}_{part}{n}" for part in "kv"] for tense in ("past", "present"))
        operands = ["x", "", "", *past, "last", "total", "cos", "sin"]
        nodes.append(
            helper.make_node("GroupQueryAttention", operands, [f"y{n}", *present], **options)
        )
        inputs += [info(name, f32, ["batch", groups, "past", depth]) for name in past]
        presents += present
    outputs = [info(name, f32, None) for name in (*presents, *(f"y{n}" for n in range(layers)))]
    angles = floats(CAPACITY, depth // 2)
    tables = [numpy_helper.from_array(f(angles), f.__name__) for f in (np.cos, np.sin)]
    graph = helper.make_graph(nodes, "attention", inputs, outputs, tables)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def milliseconds(run, new, undo=lambda: None):
    times = []
    for _ in range(4 if new > 500 else 21):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        undo()
    return 1000 * statistics.median(times[1:])


def feed(new, past, width):
    last, mask = np.int32([past + new - 1]), np.ones((1, past + new), np.int64)
    return {"x": floats(1, new, width), "last": last, "mask": mask}


def ours(proto, layers, heads, groups, depth):
    backend = OpenCLBackend()
    exe = wb.compile(wb.load(proto), backend)
    shape, reserve = (1, groups, 0, depth), {2: CAPACITY}
    caches = [backend.tensor("f32", shape, reserve=reserve) for _ in range(2 * layers)]
    results = [backend.tensor("f32") for _ in range(layers)]
    fed = [backend.tensor(dtype) for dtype in ("f32", "i32", "i64")]
    for new, past in STEPS:
        for cache in caches:
            cache.write(floats(1, groups, past, depth))
        arrays = feed(new, past, (heads + 2 * groups) * depth).values()
        for tensor, array in zip(fed, arrays, strict=True):
            tensor.write(array)

        def cut_back(past=past):
            for cache in caches:
                cache.truncate(2, past)

        yield milliseconds(lambda: exe.call(caches + results, fed + caches), new, cut_back)


def theirs(proto, layers, heads, groups, depth):
    """Past and present are one buffer, as onnxruntime-genai binds them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    binding, slots = session.io_binding(), [f"{part}{n}" for n in range(layers) for part in "kv"]
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    caches = {slot: wrap(floats(1, groups, CAPACITY, depth)) for slot in slots}
    for slot, cache in caches.items():
        binding.bind_ortvalue_input(f"past_{slot}", cache)
        binding.bind_ortvalue_output(f"present_{slot}", cache)
    for new, past in STEPS:
        arrays = feed(new, past, (heads + 2 * groups) * depth)
        for name, array in arrays.items():
            binding.bind_cpu_input(name, array)
        for n in range(layers):
            binding.bind_output(f"y{n}")
        yield milliseconds(lambda: session.run_with_iobinding(binding), new)


def main():
    sizes = [int(word) for word in sys.argv[1:]] or [30, 9, 3, 64]
    proto = model(*sizes)
    columns = [list(engine(proto, *sizes)) for engine in (ours, theirs)]
    print("| New tokens | Past tokens | Ours, ms | ONNX Runtime, ms |\n|---:|---:|---:|---:|")
    for (new, past), own, other in zip(STEPS, *columns, strict=True):
        print(f"| {new:,} | {past:,} | {own:.3g} | {other:.3g} |")


if __name__ == "__main__":
    main()
