"""Running a graph whose inputs have defaults.

An executable is compiled with the defaults as constants, so that calls which leave them out pay
nothing. The first call that feeds some compiles the graph again, with those as parameters.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.ir import Graph
from workbench.rewrite import Trace, run_passes
from workbench.rewrite.defaults import fold_defaults, inputs_with_defaults, with_required_inputs
from workbench.rewrite.passes import FunctionPass

if TYPE_CHECKING:
    from workbench.runtime.backend import Backend
    from workbench.runtime.executable import Executable

# Under a name of its own, since an input that the user has folded can no longer be fed.
ASSUME_DEFAULTS = FunctionPass(fold_defaults)
ASSUME_DEFAULTS.name = "assume_defaults"
ASSUME_DEFAULTS.description = "Compiles for the calls that leave out the inputs with defaults."


def with_defaults_assumed(source: Graph | Trace) -> Graph | Trace:
    """What to compile for the calls that feed no input that has a default."""
    graph = source.graph if isinstance(source, Trace) else source
    return run_passes(source, [ASSUME_DEFAULTS]) if inputs_with_defaults(graph) else source


def only_assumes_defaults(trace: Trace) -> bool:
    """Whether no other pass has run."""
    return all(each.name == ASSUME_DEFAULTS.name or each.skipped for each in trace.passes)


class FedDefaults:
    """The executables for the calls that do feed such inputs, by the names that they feed."""

    def __init__(self, backend: Backend, trace: Trace) -> None:
        self._backend, self._trace = backend, trace
        self._executables: dict[frozenset[str], Executable] = {}
        places = (i for i, each in enumerate(trace.passes) if each.name == ASSUME_DEFAULTS.name)
        self._place = next(places, None)

    def executable_for(self, arguments: Sequence[Any]) -> Executable | None:
        """None if a call with these arguments feeds none of them."""
        if self._place is None or len(arguments) != 1 or not isinstance(arguments[0], Mapping):
            return None
        names = frozenset(self._names.intersection(arguments[0]))
        if names and names not in self._executables:
            source = with_defaults_assumed(with_required_inputs(self._graph, names))
            # The backend's own passes came last, and compiling runs them again.
            own = len(list(self._backend.passes()))
            later = self._trace.passes[self._place + 1 : len(self._trace.passes) - own]
            again = [record.definition for record in later if record.definition]
            trace = run_passes(source, again, enter_bodies=True)
            self._executables[names] = self._backend.compile(trace)
        return self._executables.get(names)

    def release(self) -> None:
        while self._executables:
            self._executables.popitem()[1].release()

    @cached_property
    def _graph(self) -> Graph:
        assert self._place is not None
        return self._trace.graph_at(self._trace.passes[self._place].start)

    @cached_property
    def _names(self) -> set[str]:
        return set(inputs_with_defaults(self._graph))
