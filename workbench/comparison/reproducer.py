"""One layer of each side as two small models, in the layout of ONNX's own tests."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.common.files import PathLike, as_path, atomic_write, reporting_write_errors
from workbench.comparison.cursor import Cursor
from workbench.comparison.cutting import as_model, constant_for, input_for, rebuilt, unused
from workbench.comparison.forms import Pair
from workbench.comparison.reference import GraphReference, Reference
from workbench.comparison.structure import Structure
from workbench.ir import Constant, Graph, Parameter, Ref, Value

_MOST_WEIGHT_NODES = 3  # that stay in a reproducer to prepare one weight, as DequantizeLinear does


@dataclass(frozen=True)
class Reproducer:
    """Two graphs of the same inputs. `outputs` is what the reference gives on `inputs`.

    `reference` is None if the reference was only recorded values. `outputs` is empty if nothing
    can run the model.
    """

    model: Graph
    reference: Graph | None
    inputs: Sequence[np.ndarray]
    outputs: Sequence[np.ndarray]

    def save(self, folder: PathLike) -> Path:
        from onnx import numpy_helper

        from workbench.formats.onnx import write_onnx

        root = as_path(folder)
        data = root / "test_data_set_0"
        with reporting_write_errors(root):
            data.mkdir(parents=True, exist_ok=True)
            write_onnx(self.model, root / "model.onnx")
            if self.reference is None:
                (root / "reference.onnx").unlink(missing_ok=True)
            else:
                write_onnx(self.reference, root / "reference.onnx")
            for role, names, arrays in (
                ("input", self.model.input_names, self.inputs),
                ("output", self.model.output_names if self.outputs else (), self.outputs),
            ):
                for number, (name, array) in enumerate(zip(names, arrays, strict=True)):
                    with atomic_write(data / f"{role}_{number}.pb") as file:
                        file.write(numpy_helper.from_array(array, name).SerializeToString())
                # A test runner would feed what an earlier reproducer left here.
                numbers = itertools.count(len(arrays))
                while (stale := data / f"{role}_{next(numbers)}.pb").exists():
                    stale.unlink()
        return root


def layer_reproducer(
    model: Structure, run: Cursor, reference: Reference, pairs: Mapping[Ref, Pair], end: Ref
) -> Reproducer:
    """Inputs and outputs have the reference's types, so the model gains any conversions."""
    partners = {pair.number for ref, pair in pairs.items() if ref.node not in model.static}
    target = pairs[end]
    fed: dict[int | Ref, tuple[Value, np.ndarray]] = {}

    def feed(key: int | Ref, name: str, array: np.ndarray) -> Value:
        taken = {reference.name(target.number), *(x.name for x, _ in fed.values())}
        fed[key] = input_for(array, unused(name, taken)), np.array(array, order="C")
        return fed[key][0]

    def operand(index: int) -> Value:
        if index in fed:
            return fed[index][0]
        return feed(index, reference.name(index), reference.take(index))

    def of_model(ref: Ref) -> Value | None:
        if ref != end and ref in pairs and ref.node not in model.static:
            return pairs[ref].form.nodes_from_reference(operand(pairs[ref].number))
        if isinstance((node := model.graph.nodes[ref.node]).op, Parameter):
            return feed(ref, node.name, run.take(ref))
        is_known = _is_folded(model, ref) or model.is_by_product(ref, pairs.__contains__)
        return constant_for(run.take(ref)) if is_known and ref.node != end.node else None

    (ours,) = rebuilt(model.graph, [end], of_model)
    theirs = None
    if isinstance(reference, GraphReference):
        side = reference

        def of_reference(ref: Ref) -> Value | None:
            index = side.index[ref]
            if index in side.inputs.values() or index in fed:
                return operand(index)
            if index == target.number:
                return None
            if index in partners:
                return operand(index)
            return constant_for(side.take(index)) if _is_folded(side.structure, ref) else None

        theirs = rebuilt(side.graph, [side.refs[target.number]], of_reference)
    expected = np.array(reference.take(target.number), order="C")
    inputs, name = [x for x, _ in fed.values()], [reference.name(target.number)]
    return Reproducer(
        as_model(model.graph, inputs, [target.form.nodes_to_reference(ours, expected)], name),
        as_model(side.graph, inputs, theirs, name) if theirs else None,
        [array for _, array in fed.values()],
        [expected],
    )


def _is_folded(structure: Structure, ref: Ref) -> bool:
    """Whether a value is better stored than computed: with the shapes fixed, it is a constant."""
    if ref.node not in structure.static or isinstance(structure.graph.nodes[ref.node].op, Constant):
        return False
    if ref.node in structure.from_shapes:
        return True
    return len(structure.cone([ref], lambda _: False)) > _MOST_WEIGHT_NODES
