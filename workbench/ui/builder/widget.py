"""The builder: a palette, a canvas and a form, and the same edits as methods."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import traitlets

from workbench.drawing.export import still_of
from workbench.drawing.picture import Picture
from workbench.ir import Graph, GraphError, InputError, Node, Op, Result, TensorType, Terminal
from workbench.ir.files import PathLike, as_path
from workbench.ir.wording import plural, printable
from workbench.runtime import create_backend, prepare_inputs, random_inputs
from workbench.runtime.inputs import given_inputs
from workbench.ui.builder import catalog, files, panel
from workbench.ui.builder.code import Code
from workbench.ui.builder.cutting import Cut, fitting_inputs
from workbench.ui.builder.draft import operand_name
from workbench.ui.builder.editor import Editor, Key, Source
from workbench.ui.view import View, configure

_MOST_CODE_LINES = 1000
_MOST_LISTED = 20
_PREVIEW_ELEMENTS = 8


class Builder(View):
    """Starts empty, or on `graph`, which itself never changes. `inputs` are for Run and for cuts.

    Methods take a node by id or by name, and one of several outputs as `(node, index)`.
    """

    script = "builder.js"
    styles = ("builder.css",)

    selection = traitlets.List(traitlets.Int(), help="Every selected node; `selected` is the last.")
    backend = traitlets.Unicode("interpreter", help="What Run uses.").tag(sync=True)
    show_code = traitlets.Bool().tag(sync=True)
    palette = traitlets.List[dict[str, str]]().tag(sync=True)
    scene = traitlets.Dict().tag(sync=True)
    form = traitlets.Dict().tag(sync=True)
    status = traitlets.Dict().tag(sync=True)
    listing = traitlets.Unicode().tag(sync=True)
    notice = traitlets.Dict().tag(sync=True)

    def __init__(self, graph: Graph | None = None, inputs: Any = None, **traits: Any) -> None:
        if not isinstance(graph, Graph | None):
            raise InputError(f"The builder edits a graph; got {type(graph).__name__}.")
        self.inputs: dict[str, np.ndarray] = {}
        if inputs is not None:
            if graph is None:
                raise InputError("`inputs` are for a graph, and none was given.")
            arrays = given_inputs(graph, inputs)
            self.inputs = dict(zip(graph.input_names, arrays, strict=True))
        self.outputs: list[np.ndarray] | None = None
        self._editor = Editor(graph)
        self._draft = self._editor.draft
        self._picture: Picture = panel.picture_of(self._draft, None)
        self._written: set[Path] = set()
        self._reveals = 0
        self._is_choosing = False
        super().__init__(palette=catalog.palette())
        self._changed()
        configure(self, traits)

    @property
    def graph(self) -> Graph:
        """What has been built. Raises a GraphError while a node that it needs has an error."""
        return self._draft.graph

    @property
    def code(self) -> str:
        """Python that builds `graph`. It reads large constants from a dict named `weights`."""
        return self._code().text()

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return self._code().weights

    @property
    def problems(self) -> dict[int, str]:
        """The errors shown on nodes, by id."""
        return self._draft.problems

    def node(self, key: Key) -> Node:
        """A node as it is now, with the types inferred for it."""
        return self._draft.find(key)

    def add_input(self, name: str, dtype: Any, shape: Any) -> int:
        return self._added(self._editor.add_input(name, dtype, shape))

    def add_constant(
        self, values: Any, dtype: Any = None, shape: Any = None, name: str = ""
    ) -> int:
        """`values` are numbers, or "random", "zeros" or "ones" with a `shape`."""
        return self._added(self._editor.add_constant(values, dtype, shape, name))

    def add(self, op: str | Op, *operands: Source, name: str = "", **attributes: Any) -> int:
        """Operands that are not given stay open, for `connect` or `fill`."""
        return self._added(self._editor.add(op, operands, name, attributes))

    def add_output(self, source: Source, name: str = "") -> int:
        """Until one is added, every op that nothing reads is an output."""
        return self._added(self._editor.add_output(source, name))

    def connect(self, source: Source, target: Key, operand: int | str | None = None) -> None:
        """Feed an operand, given by position or name; by default the first that is open."""
        self._editor.connect(source, target, operand)
        self._changed()

    def disconnect(self, target: Key, operand: int | str) -> None:
        self._editor.disconnect(target, operand)
        self._changed()

    def fill(self, target: Key, operand: int | str | None = None) -> None:
        """Give one operand, or all that are open, a new constant of a shape that suits."""
        self._editor.fill(target, operand)
        self._changed()

    def edit(self, node: Key, /, **changes: Any) -> None:
        """Set `name`, `op` or attributes; or `dtype` and `shape`, and a constant's `values`."""
        self._editor.edit(node, changes)
        self._changed()

    def delete(self, *nodes: Key) -> None:
        """These nodes, or else the selection."""
        if doomed := nodes or self.selection:
            self._editor.delete(doomed)
            self._changed()

    def undo(self) -> None:
        self._draft.undo()
        self._changed()

    def redo(self) -> None:
        self._draft.redo()
        self._changed()

    def select(self, *nodes: Key) -> None:
        self.selection = [self.node(key).id for key in nodes]

    def cut(self, *nodes: Key) -> Graph:
        """These nodes or the selection, and all between them, as a graph of its own."""
        return self._cut(nodes).graph

    def keep_only(self, *nodes: Key) -> None:
        """Go on with `cut`'s graph. `inputs` gains the values that reached it in the whole."""
        cut = self._cut(nodes)
        self.inputs |= cut.recorded_inputs(self.inputs) if self.inputs else {}
        self._editor.replace_all(cut.graph, "Cut out the selection")
        self._changed()

    def run(self, *inputs: Any) -> list[np.ndarray]:
        """Run on `backend`. With no arrays given, it takes those in `inputs`, or random ones."""
        graph, own = self.graph, self.suitable_inputs()
        arrays = prepare_inputs(graph, inputs or [own]) if inputs or own else random_inputs(graph)
        with create_backend(self.backend).compile(graph) as executable:
            outputs = self.outputs = executable(*arrays)
        given = ", ".join(
            _typed(*pair) for pair in zip(graph.input_names[:4], arrays, strict=False)
        )
        self.notice = {
            "text": f"Ran on {'your' if inputs or own else 'random'} inputs: {given or 'none'}.",
            "outputs": [
                {"name": _typed(name, array), "values": _preview(array)}
                for name, array in zip(graph.output_names[:_MOST_LISTED], outputs, strict=False)
            ],
        }
        return outputs

    def save(self, path: PathLike) -> list[Path]:
        """Write .onnx with NAME.inputs.npz, or .py with NAME.weights.npz; gives the files."""
        writers = files.writers(as_path(path), self.graph, self._code, self.suitable_inputs())
        for target, write in writers.items():
            write(target)
            self._written.add(target)
        self.notice = {"text": f"Saved {' and '.join(map(str, writers))}."}
        return list(writers)

    def suitable_inputs(self) -> dict[str, np.ndarray]:
        """Of `inputs`, all that the graph takes, or else none."""
        own = fitting_inputs(self.graph, self.inputs)
        return own if len(own) == len(self.graph.parameters) else {}

    def still(self) -> bytes | None:
        return still_of(self._picture.scene()) if self._draft.nodes else None

    def on_add(self, op: str, insert: bool = False, after: int | None = None) -> None:
        """From the palette: the new node follows the box it was dropped on, or the selection."""
        chosen = self.selection[-1:] if after is None else [after]
        earlier = self._draft.nodes.get(chosen[0]) if chosen else None
        if op == "Input":
            self._added(self._editor.add_input("", "f32"))
        elif op == "Constant":
            self.add_constant("random", "f32", (8,))
        elif op == "Output":
            is_source = earlier is not None and not isinstance(earlier.op, Result)
            self._added(self._editor.add_output(earlier if is_source else None, ""))
        else:
            self._added(self._editor.add_after(op, earlier, insert))

    def on_wire(self, source: int, target: int, operand: int | None = None) -> None:
        """A drag between boxes. It takes the first output that is still free."""
        start, end = self.node(source), self.node(target)
        free = [ref for ref in start.outputs if not self._draft.user_count(ref)] or start.outputs
        choices = self._editor.free_operands(end)
        if operand is None and len(choices) > 1:
            options = [
                {"label": operand_name(end.op, p), "source": source, "target": target, "operand": p}
                for p in choices[:_MOST_LISTED]
            ]
            question = f"Connect {start.name[-60:]} to {end.op.label} as its operand"
            self.notice = {"text": printable(question), "action": "wire", "options": options}
        else:
            self.connect(free[0], target, operand)
            self.select(target)

    def on_edit(self, node: int, field: str, value: Any) -> None:
        self.edit(node, **{field: value})

    def on_operand(self, node: int, position: int, text: str) -> None:
        self._editor.type_operand(self.node(node), position, text)
        self._changed()

    def on_fill(self, position: int | None = None) -> None:
        if self.selected in self._draft.nodes:
            self.fill(self.selected, position)

    def on_pick(self, key: str, node: int | None, extend: bool) -> None:
        """A closed group stands for its nodes."""
        group = self._picture.hierarchy.groups.get(key) if key else None
        ids = [node] if node is not None else list(group.members) if group else []
        if extend:
            chosen = set(ids)
            is_off = chosen.issubset(self.selection)
            ids = [id for id in self.selection if id not in chosen] + ([] if is_off else ids)
        self._choose(ids, reveal=False)

    def on_reveal(self, node: int) -> None:
        self._choose([node], reveal=True)

    def on_toggle(self, key: str) -> None:
        self._picture.opened ^= {key}
        self._show_selection(redraw=True)

    def on_run(self) -> None:
        self.start("Running", self.run)

    def on_save(self, path: str, replace: bool = False) -> None:
        """Asks before it writes over a file that is not its own."""
        targets = files.writers(as_path(path), self.graph, self._code, self.suitable_inputs())
        theirs = [str(file) for file in targets if file.exists() and file not in self._written]
        if theirs and not replace:
            options = [{"label": "Replace", "path": path, "replace": True}]
            self.notice = {"text": f"{theirs[0]} exists.", "action": "save", "options": options}
        else:
            self.start("Saving", lambda: self.save(path))

    def on_dismiss(self) -> None:
        self.notice = {}

    on_undo, on_redo, on_delete, on_cut = undo, redo, delete, keep_only

    def _code(self) -> Code:
        return Code(self.graph, self._editor.fills)

    def _cut(self, nodes: Iterable[Key]) -> Cut:
        return Cut(self._draft, map(self.node, nodes or self.selection))

    def _added(self, node: Node) -> int:
        self._changed([node.id])
        return node.id

    def _changed(self, chosen: list[int] | None = None) -> None:
        draft, before = self._draft, self._picture
        had_groups = len(before.hierarchy.groups) > 1
        self._picture = panel.picture_of(draft, before.opened if had_groups else None)
        problems = list(draft.problems.items())
        work = sum(not isinstance(node.op, Terminal) for node in draft.nodes.values())
        with self.hold_sync():
            self.outputs, self.notice = None, {}
            self.status = {
                "size": plural(work, "op"),
                "empty": not draft.nodes,
                "undo": draft.steps[draft.position - 1].description[:80] if draft.position else "",
                "redo": "".join(s.description[:80] for s in draft.steps[draft.position :][:1]),
                "errors": len(problems),
                "problems": [
                    {"node": id, "name": draft.nodes[id].name[-80:], "problem": problem}
                    for id, problem in problems[:_MOST_LISTED]
                ],
            }
            kept = [id for id in self.selection if id in draft.nodes]
            self._choose(chosen or kept, reveal=bool(chosen), redraw=True)
            self._list_code()

    def _choose(self, ids: list[int], reveal: bool, redraw: bool = False) -> None:
        self._is_choosing = True
        try:
            self.selection, self.selected = ids, ids[-1] if ids else None
        finally:
            self._is_choosing = False
        if reveal and ids:
            opened = set(self._picture.opened)
            self._picture.open_around(ids[-1:])
            self._reveals += 1
            redraw = redraw or opened != self._picture.opened
        self._show_selection(redraw)

    @traitlets.observe("selected", "selection")
    def _follow(self, change: Any) -> None:
        """A selection made from Python or in another view, which may be of a node we lack."""
        if self._is_choosing:
            return
        wanted = change.new if change.name == "selection" else [change.new]
        if known := [id for id in wanted if id in self._draft.nodes]:
            self._choose(known, reveal=True)
        elif change.name == "selection" or change.new is None:
            self._choose([], reveal=False)

    def _show_selection(self, redraw: bool) -> None:
        ids = self.selection
        form = panel.form_of(self._editor, self.node(ids[0])) if len(ids) == 1 else {}
        marks = {"count": len(ids), "keys": self._picture.boxes_of(ids), "reveals": self._reveals}
        with self.hold_sync():
            if redraw:
                self.scene = self._picture.scene().to_json()
            self.form = form | marks

    @traitlets.observe("show_code")
    def _list_code(self, _: Any = None) -> None:
        try:
            lines = self.code.splitlines() if self.show_code else []
        except GraphError as error:
            lines = [f"# {printable(str(error))}"]
        if (rest := len(lines) - _MOST_CODE_LINES) > 0:
            lines[_MOST_CODE_LINES:] = [f"# {rest:,} more lines: see `.code`, or save as .py"]
        self.listing = "\n".join(lines)

    def __repr__(self) -> str:
        errors = f", {plural(len(self.problems), 'error')}" * bool(self.problems)
        return f"Builder: {self.status['size']}{errors}"


def _typed(name: str, array: np.ndarray) -> str:
    return f"{printable(name[-60:])}: {TensorType.of_array(array)}"


def _preview(array: np.ndarray) -> str:
    first = ", ".join(f"{float(value):.4g}" for value in array.flat[:_PREVIEW_ELEMENTS])
    if array.size <= _PREVIEW_ELEMENTS:
        return first
    return f"{first}, … (from {float(array.min()):.4g} to {float(array.max()):.4g})"
