import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.support import interpret
from workbench.ir import FormatError, InputError

FREE = {"ids": ("batch", "length"), "mask": ("batch", "length")}


def test_a_module_loads_with_dynamic_axes_and_its_lines(nets):
    module = nets.Encoder().train()
    graph = wb.load(module, FREE, inputs=nets.text(5, batch=1))
    assert module.training and str(graph.parameters[0].type) == "i64[batch, length]"
    ids, mask = nets.text(8, batch=3)
    hidden = interpret(graph, [ids.numpy(), mask.numpy()])[0]
    np.testing.assert_allclose(hidden, module(ids, mask)["hidden"].detach(), atol=1e-5)
    assert graph.node("layers.1.out").locations[0].code == "return self.out(weights @ v)"
    kernels = wb.compile(graph).profile(ids.numpy(), mask.numpy()).counters
    assert all(k.locations for k in kernels if k.kind == "kernel")


def test_an_exported_program_keeps_its_dynamic_axes(nets):
    torch, module = nets.torch, nets.ResNet()
    free = {"x": {0: torch.export.Dim("batch")}}
    graph = wb.load(torch.export.export(module, nets.image(8), dynamic_shapes=free))
    x = torch.randn(3, 3, 8, 8)
    np.testing.assert_allclose(interpret(graph, [x.numpy()])[0], module(x).detach(), atol=1e-5)


def test_a_failed_export_gives_the_cause_and_the_line(nets, capfd):
    x = [nets.torch.ones(3)]
    with pytest.raises(FormatError, match=r"(?s)data-dependent.*nets.py:\d+ .*fault: data"):
        wb.load(nets.Undecided(), inputs=x)
    with pytest.raises(FormatError, match=r"(?s)digamma.*nets.py:\d+ .*fault: op"):
        wb.load(nets.Unconvertible(), inputs=x)
    with pytest.raises(FormatError, match=r"(?s)static shape of 3.*fault: loop"):
        wb.load(nets.Unrolled(), {"x": ["n"]}, inputs=x)
    assert capfd.readouterr() == ("", "")


def test_arguments_that_do_not_fit_are_refused(nets):
    with pytest.raises(InputError, match="example `inputs"):
        wb.load(nets.Encoder())
    with pytest.raises(InputError, match=r"whose shape is \(2, 5\)"):
        wb.load(nets.Encoder(), {"ids": (3, "length")}, inputs=nets.text(5))


def test_torch_is_not_imported_until_it_is_used():
    script = """import sys, workbench as wb
graph = wb.parse("x: f32[2]; y = Exp(x)")
wb.compare(graph, reference=graph)
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
