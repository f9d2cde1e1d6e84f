"""Writes the table of the types that the installed ONNX Runtime's CPU kernels take."""

from collections import defaultdict
from pathlib import Path

from onnxruntime.capi._pybind_state import get_all_opkernel_def

from workbench.formats.onnx.registry import NEWEST_OPSET, READERS, find_schema
from workbench.formats.onnx.types import schema_name
from workbench.formats.onnx.write import kernels
from workbench.formats.onnx.writer import LOWEST_OPSET

# It has no kernel for these, and runs their function bodies, whose narrowest op is given here.
THROUGH_BODY = {"HardSwish": "HardSigmoid", "Swish": "Sigmoid"}


def taken_types():
    """For each op and opset: for each input, the types that ONNX allows and those with a kernel."""
    registered = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.domain == "" and kernel.provider == "CPUExecutionProvider":
            registered[kernel.op_name].append(kernel)
    for op_type in sorted(name for domain, name in READERS if not domain):
        for opset in range(LOWEST_OPSET, NEWEST_OPSET + 1):
            schema = find_schema("", op_type, opset)
            stand_in = find_schema("", THROUGH_BODY.get(op_type, op_type), opset)
            if schema is None or not schema.inputs:
                continue
            version = stand_in.since_version
            fitting = [
                kernel.type_constraints
                for kernel in registered[stand_in.name]
                if kernel.version_range[0] == version
                or kernel.version_range[0] < version <= kernel.version_range[1] < 1000
            ]
            if fitting:
                yield op_type, opset, [_types(formal, fitting) for formal in schema.inputs]


def _types(formal, fitting):
    allowed = [t for t in kernels.TABULATED if schema_name(t) in formal.types]
    listed = {name for each in fitting for name in each.get(formal.type_str, formal.types)}
    return allowed, [t for t in allowed if schema_name(t) in listed]


def table():
    lines, last = [], {}
    for op_type, opset, inputs in taken_types():
        cells = ["*" if a == b else ",".join(t.name for t in b) or "-" for a, b in inputs]
        if cells != last.get(op_type, ["*"] * len(cells)):
            lines.append(" ".join([op_type, str(opset), *cells]))
            last[op_type] = cells
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(kernels.__file__).with_suffix(".txt").write_text(table())
