"""What a benchmark gives every engine. Only our own reader can open every format to choose it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.bench.inputs import (
    Feed,
    Shapes,
    choose_inputs,
    choose_prompt,
    extents_of,
    shape_names,
)
from workbench.bench.settings import Settings
from workbench.bench.sizing import Sizing, size_up
from workbench.formats.loading import load_graph
from workbench.ir import DType, InputError, suggest, with_input_shapes

if TYPE_CHECKING:
    from workbench.decoding.signature import Signature


class Problem(NamedTuple):
    """`extents` holds the values of the model's symbols, and `narrow` its types below f32.

    With a `signature`, the model is a decoder, and `feed` its prompt.
    """

    feed: Feed
    extents: dict[str, int]
    shapes_to_fix: Shapes | None
    output_names: tuple[str, ...]
    notes: list[str]
    narrow: frozenset[DType]
    signature: Signature | None = None

    @property
    def shapes(self) -> Shapes:
        return {name: array.shape for name, array in self.feed.items()}

    @property
    def prompt(self) -> np.ndarray:
        assert self.signature
        return self.feed[self.signature.input_names[self.signature.tokens.position]]


class Reader:
    """Lives in a process of its own, so that its memory counts against no engine."""

    def __init__(self, path: Path, given: Feed | None, settings: Settings, is_alone: bool) -> None:
        from workbench.bench.decoders import prompt_feed
        from workbench.comparison.structure import Structure
        from workbench.decoding.signature import signature_if_decoder

        self._graph = graph = load_graph(path)
        for name in settings.shapes if is_alone else ():  # in a folder, it may be another model's
            if name not in (known := shape_names(graph)):
                raise InputError(
                    f"--shape names {name!r}, which is no input. {suggest(name, known)}"
                )
        narrow, signature = Structure(graph).narrow_types, signature_if_decoder(graph)
        if signature and (prompt := choose_prompt(signature, given, settings)) is not None:
            names = ("the prompt's last logits", "a token's logits")
            notes = ["The prompt is random."] * (given is None)
            feed = prompt_feed(signature, prompt)
            self._problem = Problem(feed, {}, None, names, notes, narrow, signature)
            return
        feed, notes = choose_inputs(graph, given, settings)
        if signature and settings.tokens:
            notes.append("One call of this decoder is timed, as the inputs or options describe it.")
        shapes = {name: array.shape for name, array in feed.items()}
        is_bound = all(node.type.dims == shapes[node.name] for node in graph.parameters)
        to_fix = None if settings.dynamic or is_bound else shapes
        extents = extents_of(graph, shapes)
        self._problem = Problem(feed, extents, to_fix, graph.output_names, notes, narrow)
        self._graph = with_input_shapes(graph, to_fix) if to_fix else graph

    def problem(self) -> Problem:
        return self._problem

    def sizing(self) -> Sizing:
        return size_up(self._graph)

    def export(self, path: Path) -> None:
        from workbench.formats.onnx import write_onnx

        write_onnx(self._graph, path, None)
