import numpy as np

from workbench import ops


def layer(cases, build, gates, x, units, direction="forward", constant=True, **options):
    """All outputs of a layer, flattened into one."""
    count = 2 if direction == "bidirectional" else 1
    w = cases.weights(count, gates * units, x.shape[2]) / 3
    r = cases.weights(count, gates * units, units) / 4
    w, r = (w, r) if constant else (cases.given(w), cases.given(r))
    outputs = build(x, w, r, direction=direction, **options)
    return ops.concat([ops.reshape(y, y.type.size) for y in outputs])


def test_layers(cases):
    x, w = cases.input(5, 11, 7), cases.weights
    lengths = cases.given(np.arange(11, dtype=np.int32) % 6)
    states = {"hidden": cases.input(2, 11, 21), "cell": cases.input(2, 11, 21)}
    outputs = [
        layer(
            cases, ops.lstm, 4, x, 21, "bidirectional", bias=w(2, 168), lengths=lengths, **states
        ),
        layer(cases, ops.gru, 3, x, 32, "reverse", bias=w(1, 192), linear_before_reset=True),
        layer(cases, ops.gru, 3, x, 9, constant=False, bias=w(1, 54)),
        layer(cases, ops.rnn, 1, x, 3),
    ]
    cases.check(outputs, "recurrent_steps")


def test_any_length_and_batch(local_cases):
    x = local_cases.given(local_cases.weights(3, 2, 4), ("time", "batch", 4))
    executable = local_cases.check([layer(local_cases, ops.lstm, 4, x, 6)], "recurrent_steps")
    for shape in [(9, 19, 4), (1, 1, 4), (0, 2, 4), (2, 0, 4)]:
        local_cases.compare(executable, [local_cases.weights(*shape)])


def test_other_forms_run_as_a_loop_whose_kernels_name_the_layer(local_cases):
    x, w = local_cases.input(3, 2, 4), local_cases.weights
    y, _ = ops.RNN(activations=("Relu",))(x, w(1, 5, 4), w(1, 5, 5), name="layer")
    executable = local_cases.compile([y])
    local_cases.compare(executable, local_cases.arrays)
    assert "recurrent_steps" not in {kernel.candidate for kernel in executable.kernels}
    assert {kernel.origins for kernel in executable.kernels} == {("layer",)}
