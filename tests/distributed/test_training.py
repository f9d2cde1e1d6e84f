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
