"""The node tests of the onnx package whose inputs and outputs are numeric tensors."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from workbench.formats.onnx.types import dtype_of
from workbench.ir import DType, UnsupportedError


class NodeCase(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def op_type(self):
        return self.model.graph.node[0].op_type

    @property
    def is_expanded(self):
        return "_expanded" in self.name

    def check(self, outputs):
        """With the case's own tolerances, as ONNX's runner applies them."""
        assert len(outputs) == len(self.outputs)
        for ours, theirs in zip(outputs, self.outputs, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            dtype = DType.of(theirs.dtype)
            if self.name.startswith("test_bernoulli"):  # the expected values are one random draw
                assert np.isin(ours, (0, 1)).all()
            elif dtype.is_float:
                rtol = max(self.rtol, 2**-6) if dtype is DType.bf16 else self.rtol
                wide = (x.astype(np.float64) for x in (ours, theirs))
                np.testing.assert_allclose(*wide, rtol=rtol, atol=self.atol)
            else:
                np.testing.assert_array_equal(ours, theirs)


def _arrays(items):
    return [
        numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in items
    ]


def _is_numeric(model):
    edges = (*model.graph.input, *model.graph.output)
    return all(dtype_of(x.type.tensor_type.elem_type) is not DType.unknown for x in edges)


@cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    return [
        NodeCase(case.name, case.model, *map(_arrays, case.data_sets[0]), case.rtol, case.atol)
        for case in cases
        if _is_numeric(case.model)
    ]


def outcome(case, backend):
    """ "device" (passed with no host nodes), "passed", "refused" (by name) or "wrong"."""
    try:
        prepared = backend.prepare(case.model)
    except UnsupportedError as error:
        assert any(node.op_type in str(error) for node in case.model.graph.node), error
        return "refused"
    with prepared.executable as executable:
        outputs = prepared.run(case.inputs)
        on_host = bool(executable.host_nodes)
    try:
        case.check(outputs)
    except AssertionError:
        return "wrong"
    return "passed" if on_host else "device"
