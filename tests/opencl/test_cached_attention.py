"""The kernels for CachedAttention, against NumPy written from its definition."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.cpu.conftest import MACHINES, cpu_device
from tests.ir.cached_attention_oracle import FORMS, Form, expected
from workbench import ops
from workbench.backends.opencl import OpenCLBackend
from workbench.ir import RunError, dims

# A padded prompt, a few tokens, a token, a token whose keys the cores share, and a later prompt.
STEPS = [(2, 53, 0), (2, 3, 53), (1, 1, 17), (1, 1, 1200), (3, 7, 100)]


class Layer:
    """One form of the op on a backend, with every length symbolic."""

    def __init__(self, form, backend):
        self.form, self.backend = form, backend
        batch, length, past = map(dims.symbol, ("batch", "length", "past"))
        shapes = form.shapes(batch, length, past, past + length)
        inputs = {
            name: wb.parameter(name, "i64" if name in ("starts", "ends") else form.dtype, shape)
            for name, shape in shapes.items()
            if name != "total"
        }
        total = ops.shape_tensor([past + length], inputs["q"], inputs["past_k"], shape=())
        outputs = form.op.on(inputs | {"total": total if "total" in shapes else None})
        self.names = list(inputs)
        self.exe = wb.compile(wb.Graph(list(inputs.values()), outputs), backend)

    def call(self, arrays):
        return self.exe(*(arrays[name] for name in self.names))

    def call_in_place(self, arrays):
        """The room behind the past holds NaN."""
        tensors = {}
        for name in self.names:
            x = arrays[name]
            if name.startswith("past"):
                junk = np.pad(x, [(0, 0), (0, 0), (0, 99), (0, 0)], constant_values=np.nan)
                tensors[name] = self.backend.tensor(x.dtype, x.shape, reserve={2: 1400})
                tensors[name].write(junk)
                tensors[name].truncate(2, x.shape[2])
            else:
                tensors[name] = self.backend.tensor(x.dtype)
                tensors[name].write(x)
        outputs = [self.backend.tensor(self.form.dtype), tensors["past_k"], tensors["past_v"]]
        self.exe.call(outputs, list(tensors.values()))
        return [y.read() for y in outputs]

    def check(self, arrays, in_place=False):
        outputs = self.call_in_place(arrays) if in_place else self.call(arrays)
        tolerance = 4e-3 if self.form.dtype == np.float16 else 2e-5
        for ours, theirs in zip(outputs, expected(self.form.op, arrays), strict=True):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)

    @property
    def candidates(self):
        return {kernel.candidate for kernel in self.exe.kernels}


def cpu_backend(platform="", width=16, cores=2):
    return OpenCLBackend(
        replace(cpu_device(platform), vector_width=width, compute_units=cores), "cpu"
    )


def forms_and_machines():
    """PoCL builds slowly, so it gets only one form unless the long tests run."""
    for machine in MACHINES:
        for name in FORMS:
            is_long = machine.marks or (machine.values[0][0] and name != "windowed")
            marks = [pytest.mark.long] if is_long else []
            yield pytest.param(name, *machine.values, id=f"{name}-{machine.id}", marks=marks)


@pytest.mark.parametrize(("name", "machine"), list(forms_and_machines()))
def test_the_cpu_kernels(name, machine):
    layer = Layer(FORMS[name], cpu_backend(*machine))
    for step in STEPS:
        layer.check(layer.form.operands(*step), in_place=name in ("llama", "capped"))
        assert layer.candidates == {"flash_decoding"}


def test_one_text_serves_every_length_and_a_short_token_is_one_launch():
    layer, texts, launched = Layer(FORMS["llama"], cpu_backend()), set(), []
    for step in STEPS:
        layer.call_in_place(layer.form.operands(*step))
        texts |= {kernel.source for kernel in layer.exe.kernels}
        launched.append([kernel.work for kernel in layer.exe.kernels])
    assert len(texts) == 2
    assert launched[2:4] == [[(3,)], [(6,), (1,)]]  # three heads fill two cores only in halves


@pytest.mark.parametrize("length", [1, 9])
def test_a_nan_that_a_query_sees_reaches_only_its_result(length):
    layer = Layer(FORMS["llama"], cpu_backend())
    arrays = layer.form.operands(1, length, 300)
    arrays["past_k"][0, 0, 7, 3] = arrays["past_v"][0, 1, 290, 5] = arrays["q"][0, 8, 0, 0] = np.nan
    layer.check(arrays, in_place=True)


@pytest.mark.parametrize("name", ["exported", "windowed", "half"])
def test_the_portable_kernels(name):
    layer = Layer(FORMS[name], OpenCLBackend(cpu_device(), "portable"))
    for step in STEPS[:3]:
        layer.check(layer.form.operands(*step), in_place=name in ("exported", "half"))
        assert layer.candidates == {"cached_attention"}


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_a_start_beyond_the_past_is_an_error(target):
    layer = Layer(FORMS["llama"], OpenCLBackend(cpu_device(), target))
    arrays = layer.form.operands(2, 1, 9)
    for start in -1, 10, 2**40:
        with pytest.raises(RunError, match="start is outside the slots of its past"):
            layer.call(arrays | {"starts": np.array([9, start])})
    layer.check(arrays)


def test_heads_shorter_than_a_vector_go_to_the_portable_kernels():
    layer = Layer(Form(2, 1, 2, "rotary", causal=True), cpu_backend())
    layer.check(layer.form.operands(1, 2, 3))
    assert layer.candidates == {"cached_attention"}
