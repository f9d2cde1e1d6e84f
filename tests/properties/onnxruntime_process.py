"""ONNX Runtime in a process of its own, since some valid graphs with empty tensors crash it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache


def run_onnxruntime(path, feed):
    """The outputs, with none of its rewrites; or a RuntimeError that says why there are none."""
    try:
        return _pool().submit(_run, path, feed).result()
    except BrokenProcessPool:
        _pool.cache_clear()
        raise RuntimeError("it crashed while running") from None


@cache
def _pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _run(path, feed):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(path, options).run(None, feed)
    except Exception as error:  # its errors share no narrower base
        raise RuntimeError(str(error)) from None
