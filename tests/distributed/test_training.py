from pathlib import Path

import numpy as np
import pytest

from tests.training.test_trainer import by_hand
from workbench.training import Adam

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np
import workbench as wb
from tests.training import test_trainer as case

world = wb.distributed.init()
case.START = case.START + world.rank  # rank 0's weights must win
trainer = wb.training.Trainer(case.classifier()[1], wb.training.Adam(0.1), data_parallel=True)
share = slice(world.rank, None, world.size)  # of 7 samples, so the shares differ in size
losses = [trainer.step(case.X[share], case.LABELS[share]) for _ in range(3)]
messages = trainer.executable.trace.graph.op_counts()["AllReduce"]
np.savez(f"{sys.argv[2]}/{world.rank}.npz", losses=losses, messages=messages, **trainer.weights)
"""


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_reach_the_weights_of_one_process_on_the_whole_batch(job, ranks, tmp_path):
    job(SCRIPT, ranks, [Path(__file__).parents[2], tmp_path])
    weights, losses = by_hand(Adam(), [0.1] * 3)
    results = [dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(ranks)]
    for result in results:
        assert result["messages"] == 1
        assert result["w"].tobytes() == results[0]["w"].tobytes()
        np.testing.assert_allclose(result["w"], weights, atol=1e-5)
        np.testing.assert_allclose(result["losses"], losses, rtol=1e-5)


SHARES = """
import os
import numpy as np
import workbench as wb
from workbench.training import SGD, Trainer, cross_entropy, mean_squared_error

rank, random = wb.distributed.init().rank, np.random.default_rng(0)
x, labels = wb.parameter("x", "f32", (3, "n", 4)), wb.parameter("labels", "i64", (3, "n"))
w = wb.constant(random.normal(size=(4, 5)), "f32", "w")
X, LABELS = random.normal(size=(3, 5, 4)), random.integers(5, size=(3, 5))
LABELS[1:, :2] = -100
losses = {
    "time first": mean_squared_error(x.mean(0) @ w, 0),
    "padding": cross_entropy(x @ w, labels) * 2 + (w * w).sum() * 0.1,
    "both": cross_entropy(x @ w, labels) + 0.5 * mean_squared_error(x @ w, 1),
}
for name, loss in losses.items():
    graph = wb.Graph([x, labels], [loss])
    shared, whole = (
        Trainer(graph, SGD(0.1), data_parallel=is_shared, backend="interpreter")
        for is_shared in (True, False)
    )
    for cut in (2, 1, 5):  # at last, rank 1 has no samples
        own = np.s_[:, cut:] if rank else np.s_[:, :cut]
        np.testing.assert_allclose(shared.step(X[own], LABELS[own]), whole.step(X, LABELS), 1e-5)
    np.testing.assert_allclose(shared.weights["w"], whole.weights["w"], atol=1e-6, err_msg=name)

def attempt(action, *arguments):
    try:
        action(*arguments)
    except wb.WorkbenchError as error:
        line = f"{rank} {type(error).__name__} {'rank 1 has failed' in str(error)}"
        os.write(1, line.encode() + os.linesep.encode())  # whole, or the ranks' words interleave

attempt(shared.step, X, LABELS[:, :2] if rank else LABELS)  # before anything is sent
attempt(shared.step, X, LABELS * 0 + 9 * rank)  # in the middle of the step
attempt(shared.load_checkpoint, "no such file.wbg")  # on rank 0
np.testing.assert_allclose(shared.step(X, LABELS), whole.step(X, LABELS), 1e-5)
assert shared.steps == whole.steps
"""


def test_each_mean_counts_by_its_terms_and_a_failed_step_fails_on_all_ranks(job):
    assert job(SHARES) == [
        "0 FormatError False",
        *["0 RunError True"] * 2,
        "1 InputError False",
        *["1 RunError False"] * 2,
    ]
