"""`precision="bf16"`: products multiply in bf16 and sum in f32.

Three types are kept apart. Sums, and all that is not a product, stay in f32. `multiply_in_bf16`
decides what is multiplied in bf16, and `store_in_bf16` which activations exist only in it.
"""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.lowered_ops import MixedProduct, Projection
from workbench.ir import DType, Edit, Module, StoredCall, Value, dims
from workbench.passes.folding import folded
from workbench.rewrite import Pass

_MIXED = {mixed.plain: mixed for mixed in MixedProduct.__subclasses__()}
_MOVES = (ops.Reshaping, ops.Transpose, ops.Split, ops.Slice, ops.Concat)

# A shorter sum gains nothing, and is often no layer at all: RoPE multiplies positions by
# frequencies, and a first convolution reads the raw signal.
_LEAST_DEPTH = 16


class MultiplyInBf16(Pass):
    name = "multiply_in_bf16"
    description = "Products, convolutions and attention multiply in bf16, and sum in f32."
    changes_values = True

    def run(self, module: Module) -> None:
        weights: dict[int, int] = {}  # the rounded copy of each constant, by id
        for id in [node.id for node in module.order if type(node.op) in _MIXED]:
            call = module.call(id)
            if not _gains(call):
                continue
            mixed = _MIXED[type(call.op)]
            with module.edit(self.name, "The operands are rounded to bf16.") as edit:
                operands = list(call.inputs)
                for position, x in enumerate(operands[: mixed.factors]):
                    if x.is_constant and x.node.id not in weights:
                        rounded = folded(ops.convert(x, DType.bf16)).op(name=x.name)
                        weights[x.node.id] = edit.add(rounded, x.node.scope).id
                    is_weight = x.node.id in weights
                    operands[position] = (
                        module.call(weights[x.node.id]).output if is_weight else _rounded(x, edit)
                    )
                edit.replace(call.output, mixed(**call.op.attributes)(*operands))
        for id in [node.id for node in module.order if isinstance(node.op, Projection)]:
            self._round_weights(module, module.call(id))

    def _round_weights(self, module: Module, projection: StoredCall) -> None:
        """A decoder's layer waits for its weights, so it gains by their size alone."""
        x, weights, *others = projection.inputs
        if weights.dtype is DType.f32:
            with module.edit(self.name, "The weights are rounded to bf16.") as edit:
                edit.replace(projection.output, projection.op(x, _rounded(weights, edit), *others))


def _gains(call: StoredCall) -> bool:
    if any(x.dtype is not DType.f32 or x.type.dims is None for x in call.inputs):
        return False
    op, (first, second, *_) = call.op, call.inputs
    if isinstance(op, ops.MatMul):
        depth = op.problem(first.type, second.type)[2]
    elif isinstance(op, ops.Convolution):
        depth = second.shape[1] if second.is_constant else 0
    else:
        depth = first.shape[-1] if first.shape[-2] != 1 else 0  # a lone query waits for memory
    return not dims.is_at_most(depth, _LEAST_DEPTH - 1)


class StoreInBf16(Pass):
    """Goes up the graph, so that a rounding passes a whole chain of views.

    It ends beside the op that computes the value, whose kernel then rounds as it stores.
    """

    name = "store_in_bf16"
    description = "An activation that a product reads is stored once, in bf16."
    changes_values = True

    def run(self, module: Module) -> None:
        for id in reversed([node.id for node in module.order]):
            if id not in module.nodes:
                continue
            call = module.call(id)
            if not call.inputs or all(_rounding_of(y) is None for y in call.outputs):
                continue
            for y in call.outputs:
                self._widen_for_residuals(module, y)
            if _can_move_rounded(call):
                self._round_before_moving(module, call)

    def _widen_for_residuals(self, module: Module, y: Value) -> None:
        rounded = _rounding_of(y)
        others = [user for user in y.users if not _rounds(user)]
        if rounded is None or not all(isinstance(user.op, ops.Add) for user in others):
            return
        for user in others:
            description = "A residual connection reads the bf16 copy, so no f32 one is stored."
            with module.edit("widen_for_residual", description) as edit:
                widened = ops.convert(rounded, DType.f32)  # its own, which fuses into its kernel
                operands = (widened if x == y else x for x in user.inputs)
                edit.replace(user.output, user.op(*operands))

    def _round_before_moving(self, module: Module, call: StoredCall) -> None:
        description = "Rounding comes before an op that only moves elements."
        with module.edit("round_before_moving", description) as edit:
            data = len(call.inputs) if isinstance(call.op, ops.Concat) else 1
            rounded = [_rounded(x, edit) for x in call.inputs[:data]]
            moved = call.op.apply(*rounded, *call.inputs[data:], name=call.node.name)
            for old, new in zip(call.outputs, moved.outputs, strict=True):
                for user in old.users:
                    edit.replace(user.output, new)


def _can_move_rounded(call: StoredCall) -> bool:
    if not isinstance(call.op, _MOVES):
        return False
    # Rounding a whole tensor for the sake of one slice would be more work.
    readers = call.inputs[0].users if isinstance(call.op, ops.Slice) else []
    if not all(isinstance(user.op, ops.Slice) or _rounds(user) for user in readers):
        return False
    return all(_rounds(user) for y in call.outputs for user in y.users)


def _rounds(call: StoredCall) -> bool:
    return call.op == ops.Convert(DType.bf16) and call.inputs[0].dtype is DType.f32


def _rounding_of(x: Value) -> Value | None:
    return next((user.output for user in x.users if _rounds(user)), None)


def _rounded(x: Value, edit: Edit) -> Value:
    """`x` in bf16. All its readers share one rounding."""
    if (found := _rounding_of(x)) is not None:
        return found
    if x.is_constant:
        return folded(ops.convert(x, DType.bf16))
    rounding = ops.Convert(DType.bf16)(x, name=f"{x.name}/to_bf16")
    return edit.module.call(edit.add(rounding, x.node.scope).id).output
