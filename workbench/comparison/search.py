"""Which tensor of the reference, if any, a tensor of the model stands for.

In order of cost: the same op on the same operands; equal values; nearly equal values, where the
precision differs; and last the effect on what follows. Names break ties, and decide only when the
reference has no graph, since a tool may give an old name to a new value.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from workbench import ops
from workbench.comparison.forms import Form, Grid, Pair, layouts
from workbench.comparison.lookahead import Lookahead
from workbench.comparison.reference import GraphReference
from workbench.comparison.samples import Candidate, is_uniform
from workbench.comparison.structure import (
    is_random,
    names,
    only_moves,
)
from workbench.ir import Constant, DType, Node, Ref
from workbench.numerics import KERNEL, Verdict, distance, loss, rounding_step

if TYPE_CHECKING:
    from workbench.comparison.pairing import Pairing

# Gaps between samples. Unrelated tensors are about 0.5 apart.
_NEAR = 0.2
_AS_NEAR, _AS_NEAR_WHOLE = 1.25, 1.02  # times the smallest gap, and the smallest error
_BARELY_OFF = 0.005
_HEALED = 30  # what follows must be this many times nearer to its partner than the suspect is
_MOST_TRIED = 16  # candidates for one tensor


class Search:
    """For the partner of `ref`, which the run has just computed."""

    def __init__(self, pairing: Pairing, node: Node, ref: Ref, grid: Grid | None) -> None:
        self._pairing, self._run, self._reference = pairing, pairing.run, pairing.reference
        self._judge, self._structure = pairing.judge, pairing.run.structure
        self._node, self._ref = node, ref
        self._array = self._run.values[ref]
        self._is_static = node.id in self._structure.static
        self._twins = pairing.twins_of(node)
        self._grid = grid if self._judge.is_lossy and not self._twins else None
        self._main = node

    def run(self) -> Pair | None:
        node, structure, is_lossy = self._node, self._structure, self._judge.is_lossy
        if is_lossy and structure.is_quantized_unit(node) and not self._is_whole_twin_quantized():
            return None  # its layer ends after the QuantizeLinear that belongs to it
        for twin in [twin for twin in self._twins if twin.is_whole][:3]:
            index = self._pairing.index_of(twin.node, self._ref.output)
            pair = self._pairing.as_it_is(self._array, index, "structure")
            if is_random(node) or self._agrees(pair):
                return pair
        if structure.is_conversion(node) and not self._twins:
            source = structure.through_conversions(self._ref, self._run.is_paired)
            if source in self._run.pairs:
                return self._round_trip(source)
            self._main = self._run.graph.nodes[source.node]
            if isinstance(self._main.op, Constant) or isinstance(node.op, ops.Quantize):
                return None
            self._twins = self._pairing.twins_of(self._main)
        if self._is_static and self._judge.lowered_in(self._nodes):
            return self._lowered_weights()
        if self._is_static:
            return self._by_effect() if self._twins else None
        if equal := self._by_equal_values():
            return equal
        is_reshape = isinstance(node.op, ops.Reshape | ops.Squeeze | ops.Unsqueeze)
        if is_reshape and node.inputs[0] in self._run.pairs and not self._twins:
            return None
        if self._judge.lowered_in(self._nodes) and self._near:
            return self._by_near_values()
        return self._by_effect()

    @cached_property
    def _nodes(self) -> list[Node]:
        """Its layer, and the nodes that this reads."""
        layer, nodes = self._run.layer(self._ref), self._run.graph.nodes
        return [*layer, *(nodes[ref.node] for node in layer for ref in node.inputs)]

    @cached_property
    def _behind(self) -> list[Pair]:
        """The pairs that its layer reads, the latest first."""
        operands = (ref for ref in self._run.sources[self._ref] if ref in self._run.pairs)
        static = self._structure.static
        pairs = (self._run.pairs[ref] for ref in operands if ref.node not in static)
        return sorted(pairs, key=lambda pair: -pair.number)

    @cached_property
    def _twin_indices(self) -> list[int]:
        output = self._ref.output if self._main is self._node else 0
        found = (self._pairing.index_of(twin.node, output) for twin in self._twins)
        return [index for index in found if index not in self._pairing.taken]

    @cached_property
    def _real(self) -> np.ndarray:
        return self._grid.real(self._array) if self._grid else self._array

    @cached_property
    def _like(self) -> list[Candidate]:
        """The tensors that it could be, going by their size."""
        if self._is_static:
            return []
        moves = only_moves(self._main)
        found = self._reference.samples.like(self._real, transposed=not moves)
        shapes = self._reference.samples.shapes
        if moves:
            found = [x for x in found if x.number not in self._pairing.taken]
        if moves and not isinstance(self._main.op, ops.Transpose):
            found = [x for x in found if shapes[x.number] == self._array.shape]
        return found

    @cached_property
    def _later(self) -> list[Candidate]:
        """Those that the reference computes after this layer's operands, and that are free."""
        first = self._behind[0].number if self._behind else -1
        taken, twins = self._pairing.taken, self._twin_indices
        return [
            x
            for x in self._like
            if x.number in twins or (x.number > first and x.number not in taken)
        ]

    @cached_property
    def _near(self) -> list[Candidate]:
        if is_uniform(self._real):
            return []
        shapes, shape = self._reference.samples.shapes, self._array.shape
        near = (x for x in self._later if x.gap < _NEAR)
        # A tensor and its reshaped copy are equally near.
        return sorted(near, key=lambda x: (x.gap, shapes[x.number] != shape, x.number))

    def _pair(self, candidate: Candidate, by: str) -> Pair:
        form = Form(self._array.shape, DType.of(self._array.dtype), candidate.layout, self._grid)
        expected = self._reference.peek(candidate.number)
        named = map(self._reference.named, names(self._node, self._ref.output))
        by = "name" if candidate.number in named else by
        return Pair(candidate.number, form, by, form == Form.of(expected))

    def _agrees(self, pair: Pair) -> bool:
        expected = self._reference.peek(pair.number)
        actual = pair.form.to_reference(self._array, expected)
        return self._judge.closely(actual, expected, [self._node]).verdict is not Verdict.WRONG

    def _is_whole_twin_quantized(self) -> bool:
        reference = self._reference
        return isinstance(reference, GraphReference) and any(
            twin.is_whole and reference.structure.is_quantized_unit(twin.node)
            for twin in self._twins
        )

    def _round_trip(self, source: Ref) -> Pair | None:
        """A conversion belongs to the layer that reads it, unless it does harm for no reason."""
        pair = self._run.pairs[source]
        if self._judge.is_lossy or pair.form.dtype is not DType.of(self._array.dtype):
            return None
        again = pair._replace(by="structure")
        return None if self._agrees(again) else again

    def _lowered_weights(self) -> Pair | None:
        """Such as the rows of a quantized table of positions. No sample of these is kept."""
        if not (self._twin_indices and self._twins[0].is_whole):
            return None
        pair = self._pairing.as_it_is(self._array, self._twin_indices[0], "structure")
        expected = self._reference.peek(pair.number)
        error = self._judge.error(pair.form.to_reference(self._array, expected), expected)
        return pair if error < _NEAR else None

    def _by_equal_values(self) -> Pair | None:
        if is_uniform(self._real):
            return None
        same = KERNEL.allowed(rounding_step([self._node]))
        taken, shapes = self._pairing.taken, self._reference.samples.shapes
        # A node that does nothing, where its twin does something, equals its own operand.
        operands = {pair.number for pair in self._behind} if self._twin_indices else set()
        equal = [x for x in self._like if x.gap <= same and x.number not in operands]
        equal.sort(key=lambda x: (x.number in taken, x.gap, shapes[x.number] != self._array.shape))
        pairs = (self._pair(candidate, "value") for candidate in equal[:3])
        return next(filter(self._agrees, pairs), None)

    def _by_near_values(self) -> Pair | None:
        """The nearest, unless the next node comes nearer to it, as when it adds the bias."""
        best, run = self._nearest(), self._run
        users = run.graph.users(self._ref)
        if (
            best.number not in self._twin_indices
            and len(users) == 1
            and isinstance(users[0].op, ops.Add | ops.Multiply)
        ):
            others = (ref for ref in users[0].inputs if ref != self._ref)
            if all(ref.node in self._structure.static for ref in others):
                following = run.computed(Ref(users[0].id), dict(run.values))
                like = self._reference.samples.like(following)
                if any(x.number == best.number and _AS_NEAR * x.gap < best.gap for x in like):
                    return None
        return self._pair(best, "structure" if best.number in self._twin_indices else "value")

    def _nearest(self) -> Candidate:
        """The noise may drown what sets two apart, such as a small bias. Then the twin wins, or
        else the earliest of those that are as near when compared whole.
        """
        close = [x for x in self._near[:4] if x.gap <= _AS_NEAR * self._near[0].gap]
        twins = [x for x in close if x.number in self._twin_indices]
        if twins or len(close) == 1:
            return (twins or close)[0]
        errors = {x: self._error(x) for x in close}
        best = (x for x in close if errors[x] <= _AS_NEAR_WHOLE * min(errors.values()))
        return min(best, key=lambda x: x.number)

    def _error(self, candidate: Candidate) -> float:
        expected = self._reference.peek(candidate.number)
        ours = self._pair(candidate, "").form.to_reference(self._array, expected)
        return (loss if self._judge.narrow else distance)(ours, expected)

    def _by_effect(self) -> Pair | None:
        pairing, near = self._pairing, self._near
        if near and near[0].gap < _BARELY_OFF and near[0].number in self._twin_indices:
            return self._pair(near[0], "structure")
        if self._ref in pairing.harmless or pairing.steps_left <= 0:
            return None
        bound = self._healed_bound()
        ahead = Lookahead(self._run, self._ref, partial(pairing.matches, bound))
        try:
            alone = ahead.follow(self._array, in_a_row=1)
            # Where rounding is coarse, a fault fades to its level within a few layers.
            if alone.is_closed and not (alone.delay and self._judge.narrow):
                pairing.harmless.update(alone.passed)
                return None
            helpful = []
            for pair, is_likely in self._candidates():
                value = pair.form.from_reference(self._reference.peek(pair.number))
                outcome = ahead.follow(value, in_a_row=2)
                is_sooner = outcome.matches and outcome.delay < alone.delay
                if is_sooner or (outcome.matches > alone.matches and not alone.is_closed):
                    if not outcome.delay and (outcome.is_closed or is_likely):
                        return pair
                    # A later tensor may do too, as a normalisation forgets a shift, but less soon.
                    helpful.append(((outcome.delay, -outcome.matches), pair))
            if helpful:
                return min(helpful, key=lambda x: x[0])[1]
            return None if alone.is_closed else self._despite_no_effect()
        finally:
            pairing.steps_left -= ahead.steps

    def _healed_bound(self) -> float:
        """A small fault fades further on, so that mere agreement there would hide it."""
        usual = _NEAR / 2 if self._judge.narrow else KERNEL.allowed(rounding_step(self._nodes))
        if not self._near:
            return max(usual, KERNEL.f32)
        error = self._error(self._near[0])
        return min(usual, error / _HEALED if error < math.inf else usual)

    def _candidates(self) -> Iterator[tuple[Pair, bool]]:
        """The likeliest first, each with whether its values speak for it too."""
        shapes, shape = self._reference.samples.shapes, self._array.shape
        tried = {x.number for x in self._near[:3]}
        # Values that are far off do not tell their layout. The operand's is the likeliest.
        held = self._behind[0].form.layout if self._behind else None
        yield from ((self._pair(x, "effect"), True) for x in self._near[:3])
        for index in self._twin_indices[:3]:
            if index not in tried:
                tried.add(index)
                if layout := held and held.carried_to(shape, shapes.get(index, ())):
                    yield self._pair(Candidate(math.inf, index, layout), "effect"), False
                yield self._pairing.as_it_is(self._array, index, "effect"), False
        for pair in self._behind[:1]:  # the node may be one that should not be there
            if pair.form.shape == shape:
                yield pair._replace(by="effect"), False
        rest = [x.number for x in self._later if x.number not in tried][: 4 * _MOST_TRIED]
        for index in sorted(rest, key=lambda index: shapes[index] != shape)[:_MOST_TRIED]:
            layout = held and held.carried_to(shape, shapes[index])
            yield self._pair(Candidate(math.inf, index, layout), "effect"), False
        for index in rest[:3] if not held and len(shape) > 2 else ():
            for layout in itertools.islice(layouts(shape, [shapes[index]]), 4):
                yield self._pair(Candidate(math.inf, index, layout), "effect"), False

    def _despite_no_effect(self) -> Pair | None:
        """When what follows is faulty too, or nothing does, the values and the op must convince."""
        twins = self._twin_indices
        for candidate in self._near[:1]:
            if candidate.gap < _BARELY_OFF or candidate.number in twins:
                return self._pair(candidate, "value")
        if self._judge.is_lossy and twins and self._twins[0].is_whole and not self._is_static:
            return self._pairing.as_it_is(self._array, twins[0], "structure")
        return None
