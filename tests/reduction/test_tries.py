"""How the test is run: in another process, flaky, interrupted, or ready-made."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import psutil
import pytest

import workbench as wb
from tests.reduction.models import chain, graph_of, has, model_of, op_types, reduce_here
from workbench import reduction
from workbench.ir import InputError, Op
from workbench.runtime import backend
from workbench.runtime.interpreter import InterpretedGraph, Interpreter

OPS = ("Neg", "Abs", "Exp", "Sin", "Tanh", "Cos", "Neg", "Abs")


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_crash_a_hang_and_an_error_each_cost_one_try(tmp_path):
    whole = chain(*OPS, *OPS)
    wb.compile(whole, "onnxruntime")(*wb.random_inputs(whole))  # its threads are running now
    log = tmp_path / "log"

    def fails(graph, inputs):  # a closure, which holds a graph
        if len(graph.nodes) < len(whole.nodes):
            with log.open("a") as file:
                file.write(".")
            count = len(log.read_text())
            if count == 1:
                kill_self()
            if count == 2:
                sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
                (tmp_path / "pid").write_text(str(sleeper.pid))
                time.sleep(600)
            if count == 3:
                raise ValueError("a slip")
        return "Sin" in graph.op_counts()

    small = wb.reduce(whole, fails, timeout=4)
    assert small.graph.op_counts() == {"Sin": 1}
    assert small.mishaps == {"crashed": 1, "timed out": 1, "raised an error": 1}
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_crash_of_the_whole_model_is_the_fault():
    def fails(graph, inputs):
        return kill_self() if "Sin" in graph.op_counts() else False

    small = wb.reduce(chain("Sin", "Neg"), fails, shrink_extents=False)
    assert small.graph.op_counts() == {"Sin": 1} and "crashes" in small.symptom


def test_an_op_from_a_cell_reaches_the_other_process():
    class Doubled(Op):
        factor: float = 2.0

        def infer(self, x):
            return x

        def evaluate(self, x):
            return x * self.factor

    x = wb.parameter("x", "f32", (4,))
    graph = wb.Graph([x], [abs(Doubled(3.0)(-x))])
    small = wb.reduce(graph, lambda g, _: any(x.op == Doubled(3.0) for x in g.order))
    assert small.graph.op_counts() == {"Doubled": 1}


def test_a_function_from_a_module_that_cannot_be_imported_takes_its_globals_along(monkeypatch):
    module = types.ModuleType("made_on_the_spot")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("def fails(graph, inputs): return WANTED in graph.op_counts()", vars(module))
    module.WANTED = "Cos"
    assert wb.reduce(chain(*OPS), module.fails, max_tries=8).node_count < len(OPS)


def test_a_test_that_cannot_travel_says_what_to_do():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"lock.*isolate=False"):
        wb.reduce(chain(*OPS), lambda graph, inputs: lock is not None)


def test_an_interrupt_keeps_the_best_so_far():
    calls = itertools.count()

    def fails(graph, inputs):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return "Sin" in op_types(graph)

    small = reduce_here(chain(*OPS), fails)
    assert small.stopped == "interrupted" and op_types(small.graph) == list(OPS[:4])


def test_the_tries_can_be_limited():
    small = reduce_here(chain(*OPS), has("Sin"), max_tries=3)
    assert (small.tries, small.stopped, small.node_count) == (3, "out of tries", 4)


def test_a_model_that_does_not_fail_is_an_error():
    with pytest.raises(InputError, match="does not fail to begin with"):
        reduce_here(chain(*OPS), has("Erf"))


def test_a_slip_in_the_test_is_shown_and_not_taken_for_the_fault():
    with pytest.raises(InputError, match=r"(?s)raised an error.*test_tries.py.*ZeroDivisionError"):
        reduce_here(chain(*OPS), lambda graph, inputs: 1 / 0)


@pytest.mark.parametrize("failures", [1, 3])
def test_a_flaky_test_is_an_error(failures):
    calls = itertools.count()
    with pytest.raises(InputError, match="flaky"):
        reduce_here(chain(*OPS), lambda graph, inputs: next(calls) < failures)


def test_repeating_reduces_a_flaky_fault():
    calls = itertools.count()
    small = reduce_here(chain(*OPS), lambda g, x: next(calls) % 2 and has("Sin")(g, x), repeat=2)
    assert op_types(small.graph) == ["Sin"]


def test_a_test_that_writes_to_its_inputs_harms_nothing():
    def fails(graph, inputs):
        inputs[0].fill(7)
        return "Neg" in op_types(graph)

    x = np.zeros((2, 8), np.float32)
    assert not reduce_here(chain("Neg", "Abs"), fails, [x]).inputs[0].any() and not x.any()


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"repeat": 0}, {"max_tries": 1.5}, {"timeout": 1, "isolate": False}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        wb.reduce(chain(*OPS), has("Sin"), **options)


def test_a_backend_from_a_cell_that_disagrees(monkeypatch):
    class WrongTanh(InterpretedGraph):
        def _evaluate(self, node, operands):
            return operands if node.op.label == "Tanh" else super()._evaluate(node, operands)

    class Careless(Interpreter):
        name = "careless"

        def build(self, trace):
            return WrongTanh(self, trace)

    monkeypatch.setitem(backend._registered, "careless", Careless)
    small = wb.reduce(chain(*OPS), reduction.disagrees("careless"))
    assert op_types(small.graph) == ["Tanh"] and "careless disagrees" in small.symptom


def test_a_peer_that_agrees_is_no_failure():
    with pytest.raises(InputError, match="onnxruntime agrees"):
        reduce_here(chain(*OPS), reduction.disagrees("onnxruntime"))


def test_a_peer_that_disagrees():
    """It rounds a tie away from zero, where the standard rounds it to even."""
    model = model_of("""m (float[8] x) => (float[8] y) {
        a = Abs(x)
        b = Cast<to = 22>(a)
        c = Cast<to = 1>(b)
        y = Neg(c)
    }""")
    model.opset_import[0].version, model.ir_version = 21, 10
    x = np.float32([1, 1, 1, 1, 1, -2.5, 1, 1])
    small = reduce_here(wb.load(model), reduction.disagrees("onnxruntime"), [x])
    assert op_types(small.graph) == ["Cast"] and small.inputs[0].tolist() == [2.5]


@pytest.mark.parametrize("peer", ["onnxruntime", "openvino"])
def test_a_peer_that_refuses(peer):
    small = reduce_here(chain("Neg", "Abs", "vendor.Secret", "Sin"), reduction.refuses(peer))
    assert op_types(small.graph) == ["Secret"] and "Secret" in small.symptom


def test_a_refusal_is_not_traded_for_another():
    """The engine meets the unknown op first, and the index only once that is gone."""
    graph = graph_of(
        """m (float[4] x, int64[1] i) => (float[1] y) {
            a = Gather(x, i)
            b = Neg(a)
            y = vendor.Secret(b)
        }"""
    )
    small = reduce_here(graph, reduction.refuses(), [np.ones(4, np.float32), np.array([9])])
    assert op_types(small.graph) == ["Secret"]


def test_a_nan_that_is_only_handed_on_is_no_failure():
    x = np.full((2, 8), np.nan, np.float32)
    assert reduction.gives_nan()(chain("Neg", "Sqrt"), [np.ones_like(x)]) is True
    with pytest.raises(InputError, match="an input has NaN already"):
        reduce_here(chain(*OPS), reduction.gives_nan(), [x])
