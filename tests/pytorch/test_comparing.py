import copy

import numpy as np
import pytest

import workbench as wb
from workbench.ir import InputError, RunError


@pytest.fixture(scope="module")
def encoder(nets, tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder") / "encoder.onnx"
    return nets.export(nets.Encoder(), nets.text(5), path, nets.TEXT_AXES)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_correct_export_raises_no_alarm(nets, tmp_path, dynamo):
    cases = [
        (nets.ResNet(), nets.image(12), nets.IMAGE_AXES),
        (nets.Encoder(), nets.text(5), nets.TEXT_AXES),
        (nets.Stock(), [nets.torch.randn(2, 5, 8)], None),
    ]
    for module, inputs, axes in cases:
        path = nets.export(module, inputs, tmp_path / "m.onnx", axes, dynamo)
        report = wb.compare(path, inputs, reference=module, other_extents=True)
        assert report.verdicts.ok and len(report.tensors) > 8, report
        assert {trial.verdict for trial in report.trials} == {"right"}


@pytest.mark.parametrize(
    ("fault", "kind", "module_path"),
    [
        ("length", "length", ""),
        ("mask", "length", "layers.1"),
        ("branch", "branch", "layers.1"),
        ("value", "value", "layers.1"),
    ],
)
def test_what_tracing_baked_in_is_named_with_its_line(nets, tmp_path, fault, kind, module_path):
    module = nets.Encoder(fault)
    path = nets.export(module, nets.text(5), tmp_path / "m.onnx", nets.TEXT_AXES)
    assert wb.compare(path, nets.text(5), reference=module).first_bad is None
    bad = wb.compare(path, nets.text(9), reference=module).first_bad
    assert (bad.fault.kind, nets.mark_at(bad.location)) == (kind, fault)
    assert (bad.module_path, bad.location.function) == (module_path, "forward")


def test_an_unrolled_loop_is_named_though_a_default_became_an_input(nets, tmp_path):
    module, x = nets.Unrolled(), nets.torch.linspace(-2, 2, 24).reshape(6, 4)
    path = nets.export(module, [x[:3]], tmp_path / "m.onnx", {"x": {0: "steps"}})
    bad = wb.compare(path, [x], reference=module).first_bad
    assert (bad.fault.kind, nets.mark_at(bad.location)) == ("length", "loop")


def test_other_extents_bring_a_baked_branch_out(nets, tmp_path):
    module, inputs = nets.Encoder("branch"), nets.text(7)
    path = nets.export(module, inputs, tmp_path / "m.onnx", nets.TEXT_AXES, dynamo=True)
    assert "other_extents=True" in repr(wb.compare(path, inputs, reference=module))
    report = wb.compare(path, inputs, reference=module, other_extents=True)
    assert report.trials[0].verdict == "right" and report.trials[-1].extents["length"] == 3
    assert report.first_bad.location.code == "scores = scores * 3"
    assert nets.mark_at(report.first_bad.fault.location) == "branch"
    assert "Mul in layers.1" in repr(report) and "node_" not in repr(report)


def test_other_extents_serve_two_files_too(nets, tmp_path, encoder):
    path = nets.export(nets.Encoder("length"), nets.text(5), tmp_path / "m.onnx", nets.TEXT_AXES)
    inputs = [x.numpy() for x in nets.text(5)]
    report = wb.compare(path, inputs, reference=encoder, other_extents={"length": 6})
    assert [trial.verdict for trial in report.trials] == ["right", "wrong"]
    with pytest.raises(InputError, match="no symbol 'lenght'"):
        wb.compare(path, inputs, reference=encoder, other_extents={"lenght": 6})


@pytest.mark.parametrize(
    ("path", "kind", "dynamo"),
    [
        ("dropout", "dropout", False),
        ("dropout", "dropout", True),
        ("layer1.1.bn1", "batch_norm", False),
    ],
)
def test_a_layer_left_in_training_mode_is_named(nets, tmp_path, path, kind, dynamo):
    module = nets.ResNet()
    module.get_submodule(path).train()
    file = nets.export(copy.deepcopy(module), nets.image(12), tmp_path / "m.onnx", None, dynamo)
    bad = wb.compare(file, nets.image(12), reference=module).first_bad
    assert (bad.fault.kind, bad.module_path, bad.location.function) == (kind, path, "forward")
    assert nets.mark_at(bad.location) == kind
    assert module.get_submodule(path).training and not module.training


def test_a_stale_weight_is_found_and_not_called_an_export_fault(nets, tmp_path):
    module = nets.ResNet()
    path = nets.export(module, nets.image(12), tmp_path / "m.onnx")
    module.layer1[1].conv2.weight.data *= 1.01
    bad = wb.compare(path, nets.image(12), reference=module).first_bad
    assert (bad.module_path, nets.mark_at(bad.location), bad.fault) == (
        "layer1.1.conv2",
        "weight",
        None,
    )
    assert (bad.save(tmp_path / "bug") / "model.onnx").exists()


def test_inputs_come_in_any_form(nets, encoder):
    ids, mask = nets.text(4)
    forms = [{"mask": mask, "ids": ids}, [ids, {"mask": mask}], [ids.numpy(), mask.numpy()], None]
    for inputs in forms:
        report = wb.compare(encoder, inputs, reference=nets.Encoder())
        assert report.verdicts.ok and len(report.outputs) == 3
    program = nets.torch.export.export(nets.Encoder(), (ids, mask))
    assert wb.compare(encoder, [ids, mask], reference=program).verdicts.ok
    with pytest.raises(InputError, match="missing a required argument: 'mask'"):
        wb.compare(encoder, [ids], reference=nets.Encoder())
    with pytest.raises(RunError, match=r"(?s)IndexError.*self\.embed\(ids\)"):
        wb.compare(encoder, [ids + 20, mask], reference=nets.Encoder())


def test_the_module_is_left_as_it_was(nets, tmp_path):
    torch, module, x = nets.torch, nets.Stateful(), nets.torch.ones(2, 3)
    path = nets.export(nets.Stateful().eval(), [x.clone()], tmp_path / "m.onnx")
    state, seed = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    assert wb.compare(path, [x], reference=module).verdicts.ok
    assert module.training and module.norm.training
    assert module.seen == [] and not hasattr(module, "last")
    torch.testing.assert_close(module.state_dict(), state)
    assert torch.equal(seed, torch.get_rng_state())
    np.testing.assert_array_equal(x, 1)
