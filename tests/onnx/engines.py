"""What the optimisers of ONNX Runtime and OpenVINO make of a model."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime

from workbench.backends.peers.sessions import import_peer


def fused_by_onnx_runtime(proto):
    """The op types, after the rewrites that do not depend on the processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "fused.onnx"))
        onnxruntime.InferenceSession(proto.SerializeToString(), options)
        return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


def fused_by_openvino(proto):
    """The op types, after the rewrites that do not depend on the device."""
    network = import_peer("openvino").Core().read_model(proto.SerializeToString())
    from openvino._offline_transformations import apply_moc_transformations

    apply_moc_transformations(network, cf=True)
    kinds = (op.get_type_name() for op in network.get_ordered_ops())
    return [kind for kind in kinds if kind not in ("Parameter", "Constant", "Result")]


def run_in_openvino(proto, inputs):
    core = import_peer("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(proto.SerializeToString()), "CPU", settings)
    return list(compiled(inputs).to_tuple())
