"""ONNX's standard Backend interface. The module itself is a backend, as ONNX's test runner expects.

It runs on OpenCL where there is a device, and else on the interpreter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper
from onnx.backend import base

from workbench import api
from workbench.ir import InputError, WorkbenchError
from workbench.runtime import Executable
from workbench.runtime.backend import backend_class
from workbench.runtime.interpreter import require_runnable


class PreparedModel(base.BackendRep):
    """`executable` is what `wb.compile` gave."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable

    def run(self, inputs: Any, **unused: Any) -> tuple[Any, ...]:
        """Take a list, a dict by name or one array. The outputs index by position or by name."""
        if isinstance(inputs, Mapping):
            outputs = self.executable({name: _array(x) for name, x in inputs.items()})
        else:
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            outputs = self.executable(*map(_array, listed))
        return base.namedtupledict("Outputs", self.executable.graph.output_names)(*outputs)


class Backend(base.Backend):
    """Keyword arguments go to `wb.compile`, with `opencl_device` for its `device`."""

    name: ClassVar[str | None] = None

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX's devices say where the arrays are, and ours are always in host memory."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **unused: Any) -> bool:
        try:
            require_runnable(api.load(model))
        except WorkbenchError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise InputError(f"`device` must be 'CPU', not {device!r}; see `opencl_device`.")
        name = options.pop("backend", cls.name)
        name = name or ("opencl" if backend_class("opencl").devices() else "interpreter")
        chosen = options.pop("opencl_device", None)
        return PreparedModel(api.compile(api.load(model), name, chosen, **options))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=False))
        arrays = {name: np.asarray(_array(x)) for name, x in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_value_info(name, TypeProto()) for name in node.output if name]
        version = options.pop("opset_version", 1 if node.domain else defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device, **options).run(arrays)


class InterpreterBackend(Backend):
    name = "interpreter"


class OpenCLBackend(Backend):
    name = "opencl"


def _array(data: Any) -> Any:
    return numpy_helper.to_array(data) if isinstance(data, TensorProto) else data


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
