import numpy as np
import pytest

from workbench import ops


def test_constant_weights(cases):
    x, w = cases.input, cases.weights
    outputs = [
        ops.relu(x(13, 20) @ w(20, 70) + w(70)) + x(13, 70),  # a last panel under a vector
        x(2, 151, 2100) @ w(2100, 90),  # several blocks of rows and of depth
        ops.MatMul(transpose_b=True)(x(1, 33), w(3, 33)),
        x(3, 1, 7, 5) @ w(4, 5, 18),
    ]
    cases.check(outputs, "matmul_panels")


def test_operands_that_are_not_constant(cases):
    x = cases.input
    outputs = [
        ops.MatMul(transpose_a=True)(x(300, 11), x(300, 85)),
        ops.MatMul(transpose_b=True)(x(2, 3, 9, 37), x(3, 21, 37)),
        x(4, 19) @ x(19),
        x(19) @ x(2, 19, 5),
        x(9, 40)[::-2, 3:23] @ x(40, 50)[::2, 1::3],
    ]
    cases.check(outputs, "matmul_panels")


def test_narrow_floats_are_summed_wide(local_cases):
    x, w = local_cases.input(7, 300, dtype="float16"), local_cases.weights(300, 20, dtype="float16")
    local_cases.check([x @ w], "matmul_panels", tolerance=1e-3)


def test_transposes_and_slices_around_attention_launch_nothing(local_cases):
    merged = local_cases.input(2, 21, 3 * 32)
    q, k, v = (part.reshape(2, 21, 2, 16).transpose(0, 2, 1, 3) for part in ops.split(merged, 3, 2))
    joined = ops.attention(q, k, v).transpose(0, 2, 1, 3).reshape(2, 21, 32)
    executable = local_cases.check([joined], "attention_lanes")
    assert len(executable.kernels) == 1


def test_attention(cases):
    x = cases.input
    causal = np.triu(np.full((83, 200), -np.inf, np.float32), 1)[:, ::-1].copy()
    outputs = [
        ops.attention(x(2, 83, 20), x(2, 200, 20), x(2, 200, 7), causal),  # first keys all masked
        ops.attention(x(2, 3, 1, 32), x(2, 1, 101, 32), x(2, 1, 101, 32), x(2, 1, 1, 101)),
    ]
    cases.check(outputs, "attention_lanes")


def test_attention_for_a_query_or_two(cases):
    x = cases.input
    mask = np.zeros((3, 2, 70), np.float32)
    mask[0, :, :40], mask[1, 0], mask[2, 1, 33] = -np.inf, -np.inf, np.nan
    operands = x(3, 2, 23), x(3, 70, 23), x(3, 70, 5), mask
    outputs = [
        ops.Attention(0.5, zero_nan_weights=True)(*operands),
        ops.Attention(0.5)(*operands),
        ops.attention(x(2, 20, 17).transpose(0, 2, 1), x(2, 3, 20), x(2, 3, 32), x(17, 1)),
    ]
    cases.check(outputs, "attention_lanes")


def test_a_new_length_builds_nothing(local_cases):
    cases = local_cases
    x = cases.given(cases.weights(2, 5, 24), ("batch", "length", 24))
    y = ops.layer_norm(ops.gelu(x @ cases.weights(24, 24)), cases.weights(24), cases.weights(24))
    scores = ops.softmax(ops.MatMul(transpose_b=True)(y, x))
    executable = cases.compile([ops.attention(y, x, x), scores @ x])
    cases.compare(executable, cases.arrays)
    built = cases.device.session.programs.built_count
    for batch, length in [(1, 1), (3, 16), (1, 67), (2, 300)]:
        cases.compare(executable, [cases.weights(batch, length, 24)])
    assert cases.device.session.programs.built_count == built


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_random_products(cases, seed):
    rng, outputs = np.random.default_rng(seed), []
    for _ in range(12):
        rows, depth, columns = rng.choice([1, 2, 5, 7, 16, 33, 65, 81, 300, 611], 3).tolist()
        turn_a, turn_b = (rng.random(2) < 0.4).tolist()
        batch_a, batch_b = ([(), (), (3,), (2, 1)][index] for index in rng.integers(4, size=2))
        make = cases.weights if rng.random() < 0.5 else cases.input
        a = cases.input(*batch_a, *((depth, rows) if turn_a else (rows, depth)))
        b = make(*batch_b, *((columns, depth) if turn_b else (depth, columns)))
        outputs.append(ops.MatMul(turn_a, turn_b)(a, b) + cases.input(rows, 1))
    cases.check(outputs, "matmul_panels")
