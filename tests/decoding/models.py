"""Tiny decoders in the forms that exporters give, and what they mean, in NumPy with no cache."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench import ops

VOCABULARY, HEADS, DEPTH, LAYERS, POSITIONS = 50, 2, 16, 2, 40
WIDTH = HEADS * DEPTH


@dataclass(frozen=True)
class Tiny:
    """With `learned` positions, a table of them is added to the embedding. Else there are none."""

    learned: bool = True
    seed: int = 0

    @cached_property
    def weights(self):
        shapes = {"embedding": (VOCABULARY, WIDTH), "places": (POSITIONS, WIDTH)}
        shapes |= {f"{x}{n}": (WIDTH, WIDTH) for n in range(LAYERS) for x in "qkvoud"}
        shapes |= {"head": (WIDTH, VOCABULARY)}
        random = np.random.default_rng(self.seed)
        return {
            name: (random.standard_normal(shape) * (1 if n < 2 else WIDTH**-0.5)).astype("f4")
            for n, (name, shape) in enumerate(shapes.items())
        }

    def logits(self, tokens):
        """Of the last position of one row."""
        w, count = {name: x.astype("f8") for name, x in self.weights.items()}, len(tokens)
        x = w["embedding"][list(tokens)] + self.learned * w["places"][np.arange(count) % POSITIONS]
        for n in range(LAYERS):
            q, k, v = ((x @ w[f"{y}{n}"]).reshape(count, HEADS, DEPTH) for y in "qkv")
            scores = np.einsum("qhd,khd->hqk", q, k) / DEPTH**0.5
            shares = np.tril(np.exp(scores - scores.max()))
            mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v)
            x = x + mixed.reshape(count, WIDTH) @ w[f"o{n}"]
            x = x + np.tanh(x @ w[f"u{n}"]) @ w[f"d{n}"]
        return x[-1] @ w["head"]

    def greedy(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens).argmax()))
        return tokens[len(prompt) :]

    def concat_form(self, named=True, length="n", mask_rank=2, edit=lambda name, x: x):
        """As torch exports it. `edit` may change a named value, to plant a fault."""
        w = {name: wb.constant(x, name=name) for name, x in self.weights.items()}

        def parameter(name, other, dtype, shape):
            return wb.parameter(name if named else other, dtype, shape)

        ids = parameter("input_ids", "a", "i64", ("batch", length))
        places = parameter("position_ids", "b", "i64", ("batch", length))
        x = ops.gather(w["embedding"], ids) + ops.gather(w["places"], places)
        if mask_rank == 4:
            mask = bias = parameter("attention_mask", "c", "f32", ("batch", 1, length, "total"))
        else:
            mask = parameter("attention_mask", "c", "i64", ("batch", "total"))
            slots = ops.Iota("i64")(ops.ShapeOf()(mask)[1])
            newest = ops.Iota("i64")(ops.ShapeOf()(ids)[1]) + (
                ops.ShapeOf()(mask)[1] - ops.ShapeOf()(ids)[1]
            )
            is_seen = (slots <= newest[:, None]) & (mask > 0)[:, None, None]
            bias = ops.select(is_seen, np.float32(0), np.float32(-1e30))
        pasts, outputs = [], {}
        for n in range(LAYERS):
            heads = [ops.MatMul()(x, w[f"{y}{n}"], name=f"project_{y}{n}") for y in "qkv"]
            q, *new = (y.reshape(*ids.shape, HEADS, DEPTH).transpose(0, 2, 1, 3) for y in heads)
            kept = []
            for part, rows in zip(("key", "value"), new, strict=True):
                shape = ("batch", HEADS, "past", DEPTH)
                pasts.append(
                    parameter(f"past_key_values.{n}.{part}", f"x{len(pasts)}", "f32", shape)
                )
                kept.append(ops.concat([edit(f"past_{part}{n}", pasts[-1]), rows], 2))
                outputs[f"present.{n}.{part}" if named else f"y{9 - len(pasts)}"] = kept[-1]
            shares = ops.softmax(q @ kept[0].transpose(0, 1, 3, 2) * DEPTH**-0.5 + bias)
            x = x + (shares @ kept[1]).transpose(0, 2, 1, 3).reshape(*ids.shape, WIDTH) @ w[f"o{n}"]
            hidden = edit(f"hidden{n}", ops.tanh(x @ w[f"u{n}"]))
            x = x + ops.MatMul()(hidden, w[f"d{n}"], name=f"down{n}")
        logits = {"logits" if named else "z": ops.MatMul()(x, w["head"], name="lm_head")}
        if named:
            return wb.Graph([ids, mask, places, *pasts], logits | outputs, "tiny")
        return wb.Graph([*pasts[::-1], places, mask, ids], outputs | logits, "tiny")

    def grouped_query_form(self):
        """As onnxruntime-genai's builder makes it, with the depth of a head left open."""
        assert not self.learned
        nodes = []

        def node(op, *inputs, outputs=None, **attributes):
            outputs = outputs or [f"t{len(nodes)}"]
            nodes.append(helper.make_node(op, inputs, outputs, **attributes))
            return outputs[0]

        count = node("ReduceSum", "attention_mask", "axis", keepdims=0)
        last = node("Cast", node("Sub", count, "one"), to=TensorProto.INT32)
        total = node("Gather", node("Shape", "attention_mask"), "one")
        total = node("Cast", total, to=TensorProto.INT32)
        x = node("Gather", "embedding", "input_ids")
        slots = [[f"{n}.key", f"{n}.value"] for n in range(LAYERS)]
        for n, pair in enumerate(slots):
            mixed = node(
                "GroupQueryAttention",
                *(node("MatMul", x, f"{y}{n}") for y in "qkv"),
                *(f"past_key_values.{slot}" for slot in pair),
                last,
                total,
                outputs=[f"mixed{n}", *(f"present.{slot}" for slot in pair)],
                domain="com.microsoft",
                num_heads=HEADS,
                kv_num_heads=HEADS,
            )
            x = node("Add", x, node("MatMul", mixed, f"o{n}"))
            x = node("Add", x, node("MatMul", node("Tanh", node("MatMul", x, f"u{n}")), f"d{n}"))
        node("MatMul", x, "head", outputs=["logits"])
        info, real, whole = helper.make_tensor_value_info, TensorProto.FLOAT, TensorProto.INT64
        names = [slot for pair in slots for slot in pair]
        inputs = [info("input_ids", whole, ["b", "n"]), info("attention_mask", whole, ["b", "all"])]
        inputs += [info(f"past_key_values.{x}", real, ["b", HEADS, "past", "d"]) for x in names]
        outputs = [info("logits", real, ["b", "n", VOCABULARY])]
        outputs += [info(f"present.{x}", real, ["b", HEADS, "all", "d"]) for x in names]
        arrays = self.weights | {"axis": np.array([1]), "one": np.array(1)}
        weights = [
            numpy_helper.from_array(x, name) for name, x in arrays.items() if name != "places"
        ]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "tiny", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


TINY, NO_POSITIONS = Tiny(), Tiny(learned=False)
PROMPT = [3, 41, 7, 19, 0, 26]
