import pytest

import workbench as wb
from tests.passes.random_graphs import random_graph
from tests.passes.support import assert_same_values, optimized


def check_seed(seed):
    graph = random_graph(seed)
    result = optimized(graph, for_backend=seed % 2).graph
    for extents in ({"n": 1, "m": 4}, {"n": 0, "m": 2}):
        symbols = graph.parameters[0].type.symbols
        inputs = wb.random_inputs(graph, seed, {name: extents[name] for name in symbols})
        try:
            wb.compile(graph, "interpreter", optimize=False)(*inputs)
        except wb.WorkbenchError:
            continue
        assert_same_values(graph, result, inputs)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_their_values(first):
    for seed in range(first, first + 50):
        check_seed(seed)


@pytest.mark.long
@pytest.mark.parametrize("first", range(200, 10_000, 200))
def test_many_random_graphs_keep_their_values(first):
    for seed in range(first, first + 200):
        check_seed(seed)
