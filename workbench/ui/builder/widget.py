"""The builder: a palette, a canvas and a form, and the same edits as methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import traitlets

from workbench.common.files import PathLike, as_path
from workbench.common.wording import plural, printable
from workbench.drawing.export import still_of
from workbench.drawing.picture import Picture
from workbench.ir import (
    Graph,
    GraphError,
    InputError,
    Node,
    Op,
    Result,
    TensorType,
    Terminal,
    WorkbenchError,
)
from workbench.runtime import create_backend, prepare_inputs, random_inputs
from workbench.ui.builder import catalog, files, panel
from workbench.ui.builder.code import Code
from workbench.ui.builder.cutting import Cut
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
    file_name = traitlets.Unicode("model.onnx", help="What Save writes.").tag(sync=True)

    def __init__(
        self, graph: Graph | Editor | None = None, inputs: Any = None, **traits: Any
    ) -> None:
        if not isinstance(graph, Graph | Editor | None):
            raise InputError(f"The builder edits a graph; got {type(graph).__name__}.")
        self.outputs: list[np.ndarray] | None = None
        self._editor = graph if isinstance(graph, Editor) else Editor(graph, inputs)
        self._draft = self._editor.draft
        self._picture: Picture = panel.picture_of(self._draft, None)
        self._saved = files.SavedFiles()
        # By node and field: text that could not be taken. It stays until it is mended or dropped.
        self._refused: dict[tuple[int, str], panel.Refusal] = {}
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
    def inputs(self) -> dict[str, np.ndarray]:
        """The arrays that were given, with the values that reached each cut."""
        return self._editor.inputs

    @inputs.setter
    def inputs(self, arrays: dict[str, np.ndarray]) -> None:
        self._editor.inputs = arrays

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
        self._editor.keep_only(self._cut(nodes))
        self._changed()

    def run(self, *inputs: Any) -> list[np.ndarray]:
        """Run on `backend`. With no arrays given, it takes those in `inputs`, or random ones."""
        with self.lock:
            graph, own, version = self.graph, self.suitable_inputs(), self.version
        arrays = prepare_inputs(graph, inputs or [own]) if inputs or own else random_inputs(graph)
        with create_backend(self.backend).compile(graph) as executable:
            outputs = executable(*arrays)
        given = ", ".join(
            _typed(*pair) for pair in zip(graph.input_names[:4], arrays, strict=False)
        )
        notice = {
            "text": f"Ran on {'your' if inputs or own else 'random'} inputs: {given or 'none'}.",
            "outputs": [
                {"name": _typed(name, array), "values": _preview(array)}
                for name, array in zip(graph.output_names[:_MOST_LISTED], outputs, strict=False)
            ],
        }
        with self.lock:
            if self.version == version:
                self.outputs, self.notice = outputs, notice
            else:
                self.notice = {"text": "The graph was edited while it ran. Run it again."}
        return outputs

    def save(self, path: PathLike) -> list[Path]:
        """Write .onnx with NAME.inputs.npz, or .py with NAME.weights.npz; gives the files."""
        return self._saving(as_path(path))[1]()

    def suitable_inputs(self) -> dict[str, np.ndarray]:
        """Of `inputs`, all that the graph takes, or else none."""
        return self._editor.suitable_inputs()

    def require_fields_taken(self) -> None:
        """Raises while a field shows text that the graph does not have, and goes to that field."""
        for (id, _), (name, text, _problem) in self._refused.items():
            self._choose([id], reveal=True)
            raise GraphError(
                f"{self.node(id).name} did not take {text!r:.40} as its {name}. "
                "Correct that field, or press Escape in it."
            )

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
        with self._keeping_refused_text(node, field, field, value):
            self._editor.edit(node, {field: value})

    def on_operand(self, node: int, position: int, text: str) -> None:
        name = operand_name(self.node(node).op, position)
        with self._keeping_refused_text(node, panel.operand_key(position), name, text):
            self._editor.type_operand(self.node(node), position, text)

    def on_drop_text(self, node: int, key: str) -> None:
        self._refused.pop((node, key), None)
        self._show_selection(redraw=False)

    def on_file_name(self, text: str) -> None:
        self.file_name = text

    def on_fill(self, node: int | None = None, position: int | None = None) -> None:
        if (id := self.selected if node is None else node) in self._draft.nodes:
            self.fill(id, position)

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
        self.require_fields_taken()
        self.start("Running", self.run)

    def on_save(self, path: str, replace: bool = False) -> None:
        """Asks before it writes over a file that is not an earlier save of the same graph."""
        self.notice = {}
        self.require_fields_taken()
        targets, save = self._saving(as_path(path))
        lost = [file for file in targets if self._saved.would_lose(file, self._editor.last_cut)]
        if lost and not replace:
            options = [{"label": "Replace", "path": path, "replace": True}]
            self.notice = {"text": f"{lost[0]} exists.", "action": "save", "options": options}
        else:
            self.start("Saving", save)

    def on_dismiss(self) -> None:
        self.notice = {}

    on_undo, on_redo, on_delete, on_cut = undo, redo, delete, keep_only

    def _saving(self, path: Path) -> tuple[list[Path], Callable[[], list[Path]]]:
        """The files for the graph as it is now, and the function that writes them."""
        graph, inputs = self.graph, self.suitable_inputs()
        part, version = self._editor.last_cut, self.version
        writers = files.writers(path, graph, self._code, inputs)

        def save() -> list[Path]:
            for target, write in writers.items():
                write(target)
                self._saved.note(target, part)
            cleared = "" if inputs else self._saved.clear_inputs(path, graph, part)
            with self.lock:
                when = ", without the edits made since" * (self.version != version)
                saved = f"Saved {' and '.join(map(str, writers))}{when}. {cleared}"
                self.notice = {"text": saved.strip()}
            return list(writers)

        return list(writers), save

    @contextmanager
    def _keeping_refused_text(self, node: int, key: str, name: str, text: Any) -> Iterator[None]:
        """Around an edit from a field. If it fails, the form says why beside the text."""
        try:
            yield
        except WorkbenchError as error:
            is_typed = isinstance(text, str) and key != "dtype"
            if not (is_typed and node in self._draft.nodes):
                raise
            self._refused[node, key] = panel.Refusal(name, text, printable(str(error)))
            self.notice = {}
            self._show_selection(redraw=False)
        else:
            self._refused.pop((node, key), None)
            self._changed()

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
        self._refused = {
            (id, key): refusal
            for (id, key), refusal in self._refused.items()
            if id in draft.nodes and key in panel.field_keys(self._editor, draft.nodes[id])
        }
        with self.hold_sync():
            self.version += 1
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
        form = (
            panel.form_of(self._editor, self.node(ids[0]), self._refused) if len(ids) == 1 else {}
        )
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
