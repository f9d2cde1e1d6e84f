"""Which layers each of an engine's ops computes.

Engines keep no record of this, so it is worked out in four steps:

1. Names. An op claims the layers whose node or tensor names it carries.
2. Signatures. A nameless op claims a layer of a telltale type, such as the Erf of a GELU, that
   lies between the layers of the ops before it and those of the ops after it.
3. Growth. A fused op takes in the unclaimed layers around its own.
4. Helpers. A layout change that the engine inserted joins the op that it serves.

A layer that is left over was folded or removed by the engine.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.backends.peers.tracing.layers import Layer, Layers
from workbench.backends.peers.tracing.reports import EngineOp

_MOVES_DATA = re.compile("Reorder.*|Reshape|Transpose|Convert|Cast|Memcpy.*|(Uns|S)queeze|Flatten")
_UNDOES_A_LAYOUT = re.compile("ReorderOutput|MemcpyToHost|output_reshape")
_MATRIX_PRODUCTS = ("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul", "MatMulNBits")
# For the ops that engines make by fusing, the types of layer that give each away, the best first.
_SIGNATURES = {
    "Attention": ("Attention", "MultiHeadAttention", "Softmax"),
    "LayerNorm|RMS|MVN": ("LayerNormalization", "RMSNormalization", "LayerNorm", "Sqrt"),
    "QuickGelu|Swish": ("Sigmoid", "HardSigmoid"),
    "Gelu": ("Gelu", "Erf", "Tanh"),
    "Integer|DynamicQuantizeMatMul": ("MatMulInteger", "ConvInteger"),
    "FusedMatMul": ("MatMul",),
    "Conv(?!ert)": ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "Convolution"),
    "MatMul|Gemm|FullyConnected": (*_MATRIX_PRODUCTS, "Dot"),
    "Softmax": ("Softmax",),
    "Split": ("Split", "Gather", "Slice"),
}
_SYNONYMS = {"Multiply": "Mul", "Subtract": "Sub", "Divide": "Div", "Concatenation": "Concat"}
_VARIANT = re.compile("^(QLinear|Nhwc)")
_NUMBERED = re.compile(r"([A-Za-z]+)_\d+")  # as OpenVINO names the nodes that it makes
_NEVER_AN_EPILOGUE = frozenset(
    {"DequantizeLinear", "DynamicQuantizeLinear", "Softmax", *_MATRIX_PRODUCTS, "Conv"}
)


class Match(NamedTuple):
    """The ops at these positions together compute these layers. `main` is the defining one."""

    ops: list[int]
    main: int
    layers: list[Layer]


def match_ops(layers: Layers, ops: Sequence[EngineOp]) -> list[Match]:
    """No layer and no op is in two matches. An op that is in none could not be traced."""
    return _Matcher(layers, ops).matches()


class _Matcher:
    def __init__(self, layers: Layers, ops: Sequence[EngineOp]) -> None:
        self.layers, self.ops = layers, ops
        self.owner: dict[Layer, int] = {}
        self.claims: dict[int, list[Layer]] = defaultdict(list)
        self.ends: set[int] = set()  # the ops whose last layer is known for certain
        self._leaders = list(range(len(ops)))
        self.readers: list[list[int]] = [[] for _ in ops]
        for index, op in enumerate(ops):
            for producer in op.producers or ():
                self.readers[producer].append(index)

    def matches(self) -> list[Match]:
        for index in range(len(self.ops)):
            self._claim_by_name(index)
        self._claim_by_signature()
        self._grow()
        self._attach_helpers()
        members: dict[int, list[int]] = defaultdict(list)
        for index in range(len(self.ops)):
            members[self._leader(index)].append(index)
        owned: dict[int, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            if layer in self.owner:
                owned[self._leader(self.owner[layer])].append(layer)
        return [
            Match(members[leader], min(members[leader], key=self._rank), found)
            for leader, found in owned.items()
        ]

    def _claim_by_name(self, index: int) -> None:
        op = self.ops[index]
        for name in op.mentions:
            if layer := self.layers.named(name):
                self._claim(index, layer)
            elif layer := self.layers.alluded_to(name):
                # "Transpose_token_1" is no relative of a node that is called "Transpose".
                is_chance = name.startswith(f"{op.op_type}_token_")
                if not is_chance and (not self._moves_data(index) or op.op_type == layer.op_type):
                    self._claim(index, layer)
        for layer in filter(None, map(self.layers.making, op.outputs)):
            # An inserted reorder gives back the name that the op before it should have had.
            worker = index
            while self._moves_data(worker) and not self.claims.get(worker):
                producers = self.ops[worker].producers
                if not producers or producers[0] in self.ends:
                    break
                if self.ops[worker].op_type == layer.op_type and not self._undoes_layout(worker):
                    break
                self._join(worker, producers[0])
                worker = producers[0]
            self._claim(worker, layer)
            self.ends.update((index, worker))

    def _claim_by_signature(self) -> None:
        """Sets of ops are bit masks here, with a bit for each position."""
        above = self._reach(self.layers, "producers")
        below = self._reach(reversed(self.layers), "consumers")
        before, after = self._engine_order()
        binding = sum(1 << i for i in range(len(self.ops)) if not self._moves_data(i))
        by_type: dict[str, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            if layer not in self.owner and layer.dynamic:
                by_type[layer.op_type].append(layer)

        def fits(index: int, layer: Layer) -> bool:
            misplaced = above[layer] & ~before[index] | below[layer] & ~after[index]
            is_free = layer not in self.owner and not misplaced & binding & ~(1 << index)
            return is_free and _may_have_size(layer, self.ops[index])

        for index in range(len(self.ops)):
            for types in self._signatures(index):
                fitting = ([x for x in by_type.get(type, ()) if fits(index, x)] for type in types)
                if found := next(filter(None, fitting), None):
                    until = (2 << index) - 1
                    self._claim(index, max(found, key=lambda x: (above[x] & until).bit_length()))

    def _signatures(self, index: int) -> list[tuple[str, ...]]:
        """For each thing that the op does and no claim accounts for, the layers that could."""
        op, claimed = self.ops[index], {layer.op_type for layer in self.claims.get(index, ())}
        unknown = (name for name in op.mentions if not self.layers.named(name))
        made = [found[1] for name in unknown if (found := _NUMBERED.fullmatch(name))]
        if claimed:  # OpenVINO lists a fused GELU only by a name of its own
            signatures = map(_signature, made if index not in self.ends else ())
            return [types for types in signatures if types and claimed.isdisjoint(types)]
        if self._leader(index) != index or self._undoes_layout(index):
            return []
        if self._moves_data(index) and op.op_type != "Transpose":
            return []
        plain = (_SYNONYMS.get(type, _VARIANT.sub("", type)) for type in (op.op_type, *made))
        return [(op.op_type, *_signature(" ".join((op.op_type, *made))), *plain)]

    def _reach(self, layers: Iterable[Layer], edges: str) -> dict[Layer, int]:
        """For each layer, the ops that own the layers which those edges lead to, however far."""
        reach: dict[Layer, int] = {}
        for layer in layers:
            reach[layer] = 0
            for other in getattr(layer, edges):
                if other.dynamic:
                    owner = self.owner.get(other)
                    reach[layer] |= reach[other] | (0 if owner is None else 1 << owner)
        return reach

    def _engine_order(self) -> tuple[list[int], list[int]]:
        """For each op, those that may come before it, and those that may come after it."""
        count = len(self.ops)
        if any(op.producers is None for op in self.ops):
            return [(1 << i) - 1 for i in range(count)], [-(2 << i) for i in range(count)]
        before, after = [0] * count, [0] * count
        for index, op in enumerate(self.ops):
            for producer in op.producers or ():
                before[index] |= before[producer] | 1 << producer
        for index in reversed(range(count)):
            for reader in self.readers[index]:
                after[index] |= after[reader] | 1 << reader
        return before, after

    def _grow(self) -> None:
        fused = {index for index in self.claims if not self._is_verbatim(index)}
        # A convolution keeps its name and type when a normalisation is folded into its weights.
        growing = fused | {i for i in self.claims if self.ops[i].op_type == "Conv"}
        # OpenVINO names all that follows an op's main work, unless it made that up.
        unfinished = {i for i in growing - self.ends if not self._lists_its_end(i)}
        for layer in self.layers:
            index = self._heir(layer, unfinished)
            if index is not None and self._is_epilogue(layer, index):
                self._claim(index, layer)
        self._grow_backwards(fused)
        for layer in self.layers:
            index = self._heir(layer, unfinished)
            if index is not None and index in fused and layer.op_type != "DequantizeLinear":
                self._claim(index, layer)
        self._grow_backwards(fused)

    def _grow_backwards(self, fused: set[int]) -> None:
        """A layer that only one fused op reads is computed in that op."""
        for layer in reversed(self.layers):
            if layer not in self.owner and (layer.dynamic or layer.op_type == "DequantizeLinear"):
                owners = [self.owner[each] for each in layer.consumers if each in self.owner]
                is_private = len(set(map(self._leader, owners))) == 1
                if is_private and len(owners) == len(layer.consumers) and owners[0] in fused:
                    self._claim(owners[0], layer)

    def _heir(self, layer: Layer, growing: set[int]) -> int | None:
        """The op that an unclaimed layer could continue: the last to run of those that feed it."""
        if layer in self.owner or not layer.dynamic:
            return None
        owners = (self.owner[each] for each in layer.producers if each in self.owner)
        last = max(owners, default=None)
        return last if last in growing else None

    def _is_epilogue(self, layer: Layer, index: int) -> bool:
        inside = [each for each in layer.producers if self.owner.get(each) == index]
        outside = [p for p in layer.producers if p.dynamic and self.owner.get(p, index) != index]
        dims = layer.last.type.dims
        return (
            layer.op_type not in _NEVER_AN_EPILOGUE
            and any(p.consumers == [layer] and p.last.type.dims == dims for p in inside)
            # Only a convolution adds a residual; otherwise the sum begins the next kernel.
            and (not outside or layer.op_type != "Add" or "Conv" in self.ops[index].op_type)
        )

    def _attach_helpers(self) -> None:
        placed = {self._leader(index) for index in self.claims}
        for layer, index in self.owner.items():
            # An engine may move an activation up past a reshape, which then lies within its work.
            if self._moves_data(index):
                around = [self.owner.get(each) for each in (*layer.producers[:1], *layer.consumers)]
                if len(around) > 1 and len(set(around)) == 1 and around[0] is not None:
                    self._join(index, around[0])
        indices = range(len(self.ops))
        undoing = [index for index in indices if self._undoes_layout(index)]
        # In these orders, a chain of helpers joins link by link.
        for order, is_forward in ((undoing, False), (indices[::-1], True), (indices, False)):
            for index in order:
                if self._leader(index) not in placed:
                    hosts = (self._leader(i) for i in self._neighbours(index, is_forward))
                    if (host := next((h for h in hosts if h in placed), None)) is not None:
                        self._join(index, host)

    def _neighbours(self, index: int, is_forward: bool) -> Sequence[int]:
        """With no edges to go by, only an op that merely moves data is taken for a helper."""
        if (producers := self.ops[index].producers) is not None:
            return self.readers[index] if is_forward else producers
        neighbour = index + 1 if is_forward else index - 1
        is_helper = self._moves_data(index) or "QuantizeLinear" in self.ops[index].op_type
        return [neighbour] if is_helper and 0 <= neighbour < len(self.ops) else []

    def _claim(self, index: int, layer: Layer) -> None:
        """Ops that claim one layer share its work."""
        if layer not in self.claims[index]:
            self.claims[index].append(layer)
            self._join(index, self.owner.setdefault(layer, index))

    def _leader(self, index: int) -> int:
        while (leader := self._leaders[index]) != index:
            self._leaders[index] = self._leaders[leader]
            index = leader
        return index

    def _join(self, index: int, host: int) -> None:
        self._leaders[self._leader(index)] = self._leader(host)

    def _moves_data(self, index: int) -> bool:
        return bool(_MOVES_DATA.fullmatch(self.ops[index].op_type))

    def _undoes_layout(self, index: int) -> bool:
        op = self.ops[index]
        return bool(_UNDOES_A_LAYOUT.search(f"{op.op_type} {op.name}"))

    def _is_verbatim(self, index: int) -> bool:
        types = [layer.op_type for layer in self.claims[index]]
        return types == [_SYNONYMS.get(self.ops[index].op_type, self.ops[index].op_type)] and all(
            map(self.layers.named, self.ops[index].mentions)
        )

    def _lists_its_end(self, index: int) -> bool:
        op = self.ops[index]
        return bool(op.lists_all_parts and op.mentions and self.layers.named(op.mentions[-1]))

    def _rank(self, index: int) -> tuple[bool, bool, int]:
        is_heavy = bool(_signature(self.ops[index].op_type))
        return self._moves_data(index), not is_heavy, -len(self.claims.get(index, ()))


def _signature(op_type: str) -> tuple[str, ...]:
    return next((types for text, types in _SIGNATURES.items() if re.search(text, op_type)), ())


def _may_have_size(layer: Layer, op: EngineOp) -> bool:
    type = layer.last.type
    if layer.op_type != op.op_type or not op.output_shapes or not type.is_static:
        return True
    return math.prod(type.static_shape) == math.prod(op.output_shapes[0])
