"""Giving each layer of a comparison its module, its line and, if it is wrong, its fault."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from workbench.comparison.judging import Judge
from workbench.comparison.pytorch import faults
from workbench.comparison.pytorch.recording import ModuleReference, Record
from workbench.comparison.report import ExportFault, Span, TensorReport
from workbench.comparison.sides import Side
from workbench.comparison.structure import is_random, tensor_name
from workbench.formats.pytorch.calling import forward_of
from workbench.ir import Graph, Location, Node, Ref
from workbench.ir.locations import is_inside_torch
from workbench.numerics import Verdict


def explained(
    side: Side,
    reference: ModuleReference,
    judge: Judge,
    rows: Mapping[Ref, TensorReport],
    partners: Mapping[Ref, int],
) -> list[TensorReport]:
    places, found = _Places(reference), dict(rows)
    for ref, row in _dropouts(side.graph, rows):
        found[ref] = _with_fault(row, faults.training_dropout(reference))
    listed, has_searched = [], False
    for ref in sorted(found, key=lambda ref: (side.structure.position[ref.node], ref.output)):
        partner = reference.records[partners[ref]] if ref in partners else None
        row = places.placed(found[ref], None if found[ref].fault else partner)
        if row.verdict is Verdict.WRONG and not row.fault:
            fault = faults.training_batch_norm(row.nodes)
            if not (fault or has_searched):  # it takes many runs of the module
                fault = faults.BakedIn(side, reference, judge, row.nodes, row.location).find()
            row = places.at_fault(_with_fault(row, fault)) if fault else row
        has_searched |= row.verdict is Verdict.WRONG
        listed.append(row)
    return listed


def _dropouts(graph: Graph, rows: Mapping[Ref, TensorReport]) -> list[tuple[Ref, TensorReport]]:
    """A random layer has no verdict from its values, but this one should not be random."""
    found = []
    for random in filter(faults.is_training_dropout, filter(is_random, graph.order)):
        nodes = [node for node in graph.order if node.origins == random.origins]
        last = nodes[-1]
        row = TensorReport(last, 0, "", math.inf, Verdict.WRONG, *Span(), nodes=nodes)
        row = rows.get(Ref(last.id), replace(row, name=tensor_name(last, 0)))
        found.append((Ref(last.id), replace(row, verdict=Verdict.WRONG, error=math.inf, remark="")))
    return found


def _with_fault(row: TensorReport, fault: ExportFault) -> TensorReport:
    return replace(row, fault=fault, remark="; ".join(filter(None, [fault.text, row.remark])))


class _Places:
    """Where a node is in the module, for a file that has no lines."""

    def __init__(self, reference: ModuleReference) -> None:
        self._module = reference.feed.module
        self._paths = {
            _scope(x.modules[:n]): x.modules[:n]
            for x in reference.records
            for n in range(1, len(x.modules) + 1)
        }
        self._calls = reference.calls
        self._lines = {(x.location.file, x.location.line) for x in reference.records if x.location}
        for path, _ in self._module.named_modules():  # some compute nothing, as Dropout in eval
            parts = path.split(".")
            outer = (".".join(parts[:n]) for n in range(1, len(parts) + 1))
            called = tuple(x for x in outer if x and _is_callable(self._module.get_submodule(x)))
            self._paths.setdefault(_scope(called), called)

    def placed(self, row: TensorReport, partner: Record | None) -> TensorReport:
        modules = self._modules_of(row.node)
        location: Location | None
        if partner and partner.location and (not modules or partner.modules == modules):
            modules, location = partner.modules, partner.location
        else:
            location = self._forward(modules)
        path = row.node.module_path or "".join(modules[-1:])
        return replace(row, _location=None if row.node.locations else location, _module_path=path)

    def at_fault(self, row: TensorReport) -> TensorReport:
        """The line that read the value is a better place than a guess, or than a later line."""
        assert row.fault
        own = row.node.locations
        is_later = row.fault.kind == "branch" and any((x.file, x.line) in self._lines for x in own)
        if row.fault.location and (is_later or not own):
            return replace(row, _location=row.fault.location)
        return row

    def _modules_of(self, node: Node) -> tuple[str, ...]:
        """TorchScript's exporter numbers a second call, and a wrapper may have been exported."""
        parts = node.scope.split("/")
        for start in range(len(parts)):
            for spelt in (parts[start:], [re.sub(r"_\d+$", "", x) for x in parts[start:]]):
                if found := self._paths.get("/".join(spelt)):
                    return found
        return ()

    def _forward(self, modules: tuple[str, ...]) -> Location | None:
        """Of the innermost of these that is not torch's own, or the line that calls torch's."""
        forwards = [forward_of(self._module.get_submodule(path)) for path in ("", *modules)]
        is_users = [bool(x and not is_inside_torch(x.file)) for x in forwards]
        if not is_users[-1] and (call := self._calls.get("".join(modules[-1:]))):
            return call
        users = [x for x, wanted in zip(forwards, is_users, strict=True) if wanted]
        return (users or forwards)[-1]


def _is_callable(module: object) -> bool:
    return getattr(type(module), "forward", print).__name__ != "_forward_unimplemented"


def _scope(modules: tuple[str, ...]) -> str:
    """As TorchScript's exporter has it: of each path, the last name and the numbers after it."""
    return "/".join(re.sub(r"^.*\.(?=[^.]*[^.\d])", "", path) for path in modules)
