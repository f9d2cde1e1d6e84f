"""Comparing two decoders: the first token at which they part, and the layer that causes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.comparison.judging import Judge
from workbench.comparison.report import Comparison, OutputReport
from workbench.comparison.sides import Side
from workbench.comparison.tokens import TokenComparison
from workbench.decoding import Decoder
from workbench.decoding.feeds import made_up_prompt, plain_prompt
from workbench.decoding.layers import layers_of
from workbench.decoding.sampling import whole_number
from workbench.decoding.signature import Signature, find_signature, signature_if_decoder
from workbench.ir import InputError
from workbench.numerics import Verdict
from workbench.runtime import Interpreter

TOKENS = 32
_SAMPLE_PROMPT = 8

Feed = dict[str, np.ndarray]


def prompt_to_compare(side: Side, other: Side | None, inputs: Any, tokens: int | None) -> Any:
    """The token ids to generate from, or None if one call of the model is to be compared.

    By default two decoders generate, and so does one that is given nothing but token ids.
    """
    if tokens is not None and not whole_number("tokens", tokens, 0):
        return None
    find = find_signature if tokens else signature_if_decoder
    signatures = [find(each.graph) for each in (side, other) if each]
    if not (signature := signatures[0]) or not all(signatures):
        return None
    if (ids := _token_ids(inputs, signature)) is not None:
        return ids
    if not (other or tokens):
        return None
    if inputs is None:
        return made_up_prompt(signature, _SAMPLE_PROMPT)
    prompts = (plain_prompt(inputs, each) for each in signatures if each)
    prompt = next((each for each in prompts if each is not None), None)
    if prompt is None and tokens:
        raise InputError("With `tokens`, the `inputs` are a prompt: token ids, and an empty cache.")
    return prompt


def compare_generations(
    side: Side,
    other: Side | None,
    prompt: Any,
    count: int | None,
    tolerance: float | None,
    by_layers: Callable[[Feed], Comparison],
) -> Comparison:
    """Both sides decode greedily until they part. With no `other`, that is the interpreter.

    The layers are compared on the prompt and, if they agree there, on a token as well, since only
    that reads the cache. It is the first token whose logits are wrong, or else the last.
    """
    judge = Judge.of(side.structure, other.structure if other else None, tolerance)
    ours, theirs = _decoder(side), _decoder(other or Side(_source(side), "the interpreter"))
    report = by_layers(first_feed := _shared_inputs(ours, theirs, prompt))
    rows = len(first_feed[ours.signature.input_names[ours.signature.tokens.position]])
    found = TokenComparison(np.zeros((rows, 0), np.int64))
    given, suspect, fault = prompt, None, None
    for step in range(count or TOKENS):
        if step and not (fault or report.first_bad):
            suspect = _shared_inputs(ours, theirs, given)
        logits, expected = ours(given), theirs(given)
        agreement = judge.output(logits, expected)
        if agreement.verdict is Verdict.WRONG and not fault:
            fault = OutputReport(f"logits of token {step}", *agreement[:3])
        if logits.shape != expected.shape:
            break
        found = found.followed_by(logits, expected, agreement.error)
        if found.first_different is not None or not min(ours.room, theirs.room):
            break
        given = found.tokens[:, -1:]
    if suspect is not None:
        later = by_layers(suspect)
        report = later if later.first_bad or found.first_different or fault else report
    is_shown = any(output.verdict is Verdict.WRONG for output in report.outputs)
    outputs = [*report.outputs, *([fault] if fault and not is_shown else [])]
    culprit = report.first_bad
    if not culprit and judge.is_lossy and found.first_different is not None:
        culprit = next(iter(report.ranking), None)
    layer = layers_of(report.graph, ours.signature).get(culprit.node.id) if culprit else None
    return replace(report, outputs=outputs, generation=replace(found, culprit=culprit, layer=layer))


def _token_ids(inputs: Any, signature: Signature) -> Any:
    """`inputs`, if they are only the token ids."""
    name = signature.input_names[signature.tokens.position]
    if isinstance(inputs, Mapping):
        return inputs[name] if set(inputs) == {name} else None
    if isinstance(inputs, list | tuple) and any(np.ndim(x) > 1 for x in inputs):
        return inputs[0] if len(inputs) == 1 else None
    return inputs


def _source(side: Side) -> Any:
    return side.executable.graph if side.executable else side.graph


def _decoder(side: Side) -> Decoder:
    """It runs the side as it stands: no pass has a say in what is compared."""
    side.evaluate  # noqa: B018 (it explains an op that the interpreter lacks)
    return Decoder(side.executable or (side.peer or Interpreter()).compile(side.graph))


def _shared_inputs(ours: Decoder, theirs: Decoder, tokens: Any) -> Feed:
    """The reference's cache serves both, so that earlier tokens' errors are not counted again."""
    return ours.inputs_for(tokens) | theirs.inputs_for(tokens)
