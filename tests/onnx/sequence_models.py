"""Models of sequences whose length, or whose items' shapes, only running tells."""

from tests.onnx.models import model


def sequence_model(nodes):
    constants = "bool yes = {1}, int64 zero = {0}, int64 one = {1}, int64[1] first = {0}"
    signature = "(float[n,m,2] x, int64[k] sizes, int64 p) => (float[] y)"
    return model(f"g {signature} <{constants}> {{ {nodes} }}")


def turns(nodes, start="start = SequenceEmpty()"):
    """Nodes that make the sequence `t` from `s`, once for each `row` of x; `all` is the last."""
    return f"""{start} shape = Shape(x) count = Gather(shape, zero)
        all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {{
            go = Identity(c) row = Gather(x, i) {nodes}
        }}>(count, yes, start)"""


PARTS = "parts = SplitToSequence<axis=1>(x, sizes)"
PREFIXES = turns("e = Unsqueeze(i, first) u = Slice(row, first, e) t = SequenceInsert(s, u)")
SEQUENCES = {
    "parts": f"{PARTS} y = SequenceAt(parts, p)",
    "parts_of_one_size": "q = Abs(p) s = SplitToSequence<axis=1>(x, q) y = SequenceAt(s, p)",
    "unbind": "s = SplitToSequence<axis=1, keepdims=0>(x, one) y = SequenceAt(s, p)",
    "moved": f"""{PARTS} u = SequenceAt(parts, p) s = SequenceErase(parts, p)
        t = SequenceInsert(s, u, one) y = ConcatFromSequence<axis=-2>(t)""",
    "listed": "u = Concat<axis=0>(x, x) s = SequenceConstruct(x, u, x) y = SequenceAt(s, p)",
    "growing_items": f"{PREFIXES} y = ConcatFromSequence<axis=0>(all)",
    "recurrence": turns(
        "z = SequenceLength(s) j = Sub(z, one) u = SequenceAt(s, j) v = Add(u, row) "
        "t = SequenceInsert(s, v)",
        "r = Gather(x, zero) start = SequenceConstruct(r)",
    )
    + " y = ConcatFromSequence<axis=1, new_axis=1>(all)",
    "set_item": turns(
        "u = SequenceErase(s, i) v = Exp(row) t = SequenceInsert(u, v, i)",
        "start = SplitToSequence<keepdims=0>(x)",
    )
    + " y = ConcatFromSequence<axis=1>(all)",
    "filtered": turns(
        """d = Equal(i, one) t = If(d) <
            then_branch = a () => (seq(float[]) f) { f = Identity(s) },
            else_branch = e () => (seq(float[]) h) { h = SequenceInsert(s, row) }>"""
    )
    + " y = ConcatFromSequence<axis=-1>(all)",
    "scalars": turns(
        "u = ReduceSum<keepdims=0>(row) v = SequenceInsert(s, u) t = SequenceInsert(v, u)"
    )
    + " y = ConcatFromSequence<axis=0, new_axis=1>(all)",
}
