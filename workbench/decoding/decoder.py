"""`Decoder`: a language model with the text so far, ready for the next token."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.cache.results import cached_edit
from workbench.common.wording import plural
from workbench.decoding.context import Context
from workbench.decoding.feeds import Piece, first_pieces, in_runs, made_up_prompt
from workbench.decoding.last_position import evicting_nodes, for_decoding
from workbench.decoding.profile import DecoderProfile
from workbench.decoding.sampling import Sampler, whole_number
from workbench.decoding.signature import find_signature
from workbench.decoding.tokens import as_rows
from workbench.formats.loading import load_graph
from workbench.ir import InputError
from workbench.ir.graph import require_graph
from workbench.passes.compiling import compile_graph
from workbench.rewrite import Trace
from workbench.runtime import Backend, Executable, create_backend

MAX_LENGTH = 2048
_SAMPLE_PROMPT = 128  # tokens that an empty decoder is profiled on


class _Text(NamedTuple):
    """What a decoder has been given, or has generated."""

    prompt: Sequence[np.ndarray]
    """The rows of the first call, which may differ in length."""
    later: np.ndarray
    last_run: Piece
    logits: np.ndarray
    waiting: int = 0
    """How many columns at the end of `later` are not in the cache yet."""

    @property
    def length(self) -> int:
        return self.last_run.mask.shape[1] + self.waiting


class Decoder:
    """Each call adds tokens to the text, whose keys and values stay on the device.

    `model` is a graph, a trace, a path, or an executable, which runs as it was compiled. The others
    are compiled by `backend` with `options`, as for `compile`. `roles` says what an input is where
    that cannot be told, as in `{"x2": "mask"}`.
    """

    def __init__(
        self,
        model: Any,
        max_length: int | None = None,
        backend: str | Backend | None = None,
        *,
        roles: Mapping[str, str] | None = None,
        optimize: bool | None = None,
        **options: Any,
    ) -> None:
        wanted = MAX_LENGTH if max_length is None else whole_number("max_length", max_length, 1)
        if isinstance(model, str | os.PathLike):
            model = load_graph(model)
        graph = require_graph(model.graph if isinstance(model, Executable | Trace) else model)
        self.signature = find_signature(graph, roles)
        self.graph = graph
        """The model as it was given, with the logits of every position."""
        self.max_length = min(wanted, self.signature.context or wanted)
        if not isinstance(model, Executable):
            chosen = create_backend(backend or "opencl", **options)
            optimize = not chosen.is_peer if optimize is None else optimize
            edited = cached_edit(for_decoding, graph, self.signature)
            model = compile_graph(edited, chosen, optimize)
        elif backend or options or optimize is not None:
            raise InputError(
                "An executable is compiled already, so it takes no backend or options."
            )
        elif evicting := evicting_nodes(graph):
            raise InputError(
                f"{evicting[0]} drops old entries from its cache, so a call could not be undone. "
                "Give the Decoder the graph, which it compiles to keep them."
            )
        self.executable: Executable = model
        self._context: Context | None = None
        self._text: _Text | None = None

    @property
    def length(self) -> int:
        """The tokens in the longest row."""
        return self._text.length if self._text else 0

    @property
    def room(self) -> int:
        """How many more tokens fit."""
        return self.max_length - self.length

    @property
    def tokens(self) -> list[list[int]]:
        """For each row, all that was given and generated since the last `reset`."""
        rows = zip(self._text.prompt, self._text.later, strict=True) if self._text else ()
        return [[*start.tolist(), *rest.tolist()] for start, rest in rows]

    def __call__(self, token_ids: Any) -> np.ndarray:
        """Add tokens of (batch, n), and give the last position's logits, (batch, vocabulary).

        The rows of a first call may differ in length. After an error, the text is as it was.
        """
        rows = self._checked(token_ids)
        self._require_room(max(map(len, rows)))
        return self._add(rows).copy()

    def generate(
        self,
        token_ids: Any,
        max_new_tokens: int,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: int | Iterable[int] = (),
    ) -> np.ndarray:
        """Add tokens, or None, and then generate more. Gives the new ones, (batch, max_new_tokens).

        It is greedy unless a `temperature` above 0, `top_k`, `top_p` or a `seed` is given. A row
        that reaches a token of `stop` repeats it, and the result ends once all have.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        steps = self._generating(token_ids, max_new_tokens, sampler, stop)
        text = self._text
        try:
            columns = list(steps)
        except BaseException:
            self._text = text  # the cache follows when it is next used
            raise
        return np.array(columns, np.int64).reshape(len(columns), len(self.tokens)).T.copy()

    def stream(
        self,
        token_ids: Any,
        max_new_tokens: int,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: int | Iterable[int] = (),
    ) -> Iterator[np.ndarray]:
        """As `generate`, but yields each token, as (batch,), once it is chosen."""
        sampler = Sampler(temperature, top_k, top_p, seed)
        return self._generating(token_ids, max_new_tokens, sampler, stop)

    def reset(self) -> None:
        """Forget the text. The next call may have another batch size."""
        self._text = None

    def inputs_for(self, token_ids: Any) -> dict[str, np.ndarray]:
        """The model's inputs for adding these tokens, with a copy of the cache. Nothing is added.

        They suit `compare`, `check=True` and a plain call of an executable.
        """
        rows = self._checked(token_ids)
        context = self._context_for(len(rows))
        *earlier, last = self._pieces(rows)
        for piece in earlier:
            context.run(piece)
        return context.inputs_for(last)

    def profile(
        self, token_ids: Any = None, iterations: int = 10, warmup: int = 1
    ) -> DecoderProfile:
        """Time a prompt and a token, apart. The decoder's own text is left as it is.

        The prompt is `token_ids`, or else the text's own, and the token then follows all the text.
        With neither, 128 tokens are made up.
        """
        rows, later = self._text[:2] if self._text else (None, None)
        if token_ids is not None or rows is None:
            rows, later = self._checked_prompt(token_ids), None
        self._require_room(max(map(len, rows)), used=0)
        context = Context(self.executable, self.signature, len(rows), self.max_length)
        pieces = self._from_start(rows, later)
        prompt = context.profile(pieces[0], whole_number("iterations", iterations, 1), warmup)
        for piece in pieces:
            logits = context.run(piece)
        past = min(piece.mask.shape[1], self.max_length - 1)
        if not context.rewind(past):  # the text is full, and its last token cannot be taken back
            context.rewind(0)
            tokens = np.hstack([piece.tokens for piece in pieces])[:, :past]
            for run in self._runs([Piece.of(tokens)] if past else []):
                context.run(run)
        following = Piece(piece.tokens, piece.mask[:, :past]).followed_by(logits.argmax(1)[:, None])
        token = context.profile(following, iterations, warmup)
        return DecoderProfile(prompt, token, self.signature, pieces[0].tokens.shape, past)

    def release(self) -> None:
        """Free the cache and the executable's memory now."""
        self._text = self._context = None
        self.executable.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.release()

    def __repr__(self) -> str:
        used = f"{self.length:,} of {plural(self.max_length, 'token')}"
        return f"Decoder of {self.graph.name!r} on {self.executable.device_name}, holding {used}"

    def _generating(
        self, token_ids: Any, count: int, sampler: Sampler, stop: Any
    ) -> Iterator[np.ndarray]:
        """Checks the arguments at once, and runs nothing until it is iterated."""
        count = whole_number("max_new_tokens", count, 0)
        stops = [
            whole_number("stop", n, 0) for n in (stop if isinstance(stop, Iterable) else [stop])
        ]
        if token_ids is None:
            self._require_text()
        rows = [] if token_ids is None else self._checked(token_ids)
        self._require_room(max(map(len, rows), default=0) + count)

        def steps() -> Iterator[np.ndarray]:
            if rows:
                self._add(rows)
            ended = None
            for _ in range(count):
                self._require_text()  # a stream may be resumed after a reset
                self._require_room(1)
                chosen = sampler(self._add([]))
                if ended is not None:
                    chosen = np.where(ended < 0, chosen, ended)
                text = self._text
                assert text
                # It is run only once more is asked for, since that may never be.
                self._text = text._replace(later=np.column_stack([text.later, chosen]), waiting=1)
                yield chosen.copy()
                if stops and (ended := np.where(np.isin(chosen, stops), chosen, -1)).min() >= 0:
                    return

        return steps()

    def _add(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """Run `rows`, after any token that waits, and give the logits that follow."""
        text = self._text
        if text and not rows and not text.waiting:
            return text.logits
        context = self._context_for(len(text.prompt if text else rows))
        for last in self._pieces(rows):
            logits = context.run(last)
        if text:
            later = np.hstack([text.later, np.stack(rows)]) if rows else text.later
            self._text = _Text(text.prompt, later, last, logits)
        else:
            self._text = _Text(rows, np.zeros((len(rows), 0), np.int64), last, logits)
        return logits

    def _pieces(self, rows: Sequence[np.ndarray]) -> list[Piece]:
        if (text := self._text) is None:
            return self._from_start(rows, None)
        tokens = text.later[:, text.later.shape[1] - text.waiting :]
        if rows:
            tokens = np.hstack([tokens, np.stack(rows)])
        return self._runs([text.last_run.followed_by(tokens)])

    def _runs(self, pieces: Sequence[Piece]) -> list[Piece]:
        return [run for piece in pieces for run in in_runs(piece, self.signature)]

    def _from_start(self, prompt: Sequence[np.ndarray], later: np.ndarray | None) -> list[Piece]:
        pieces = first_pieces(prompt, self.signature)
        if later is not None and later.size:
            pieces.append(pieces[-1].followed_by(later))
        return self._runs(pieces)

    def _context_for(self, batch: int) -> Context:
        """With the text in its cache, whatever a call that failed or was undone has left there."""
        if self._context is None or self._context.batch != batch:
            self._context = Context(self.executable, self.signature, batch, self.max_length)
        context, text = self._context, self._text
        if text is None:
            context.rewind(0)
        elif not context.rewind(text.length - text.waiting):
            context.rewind(0)
            cached = text.later[:, : text.later.shape[1] - text.waiting]
            for piece in self._from_start(text.prompt, cached):
                context.run(piece)
        return context

    def _require_text(self) -> None:
        if not self._text:
            raise InputError("The decoder holds no text to go on from, so it needs a prompt.")

    def _checked(self, token_ids: Any) -> list[np.ndarray]:
        rows = as_rows(token_ids, self.signature)
        if self._text and len(rows) != len(self._text.prompt):
            held = plural(len(self._text.prompt), "row")
            raise InputError(f"The decoder holds {held}, but got {len(rows)}; `reset` it first.")
        if self._text and len(set(map(len, rows))) > 1:
            raise InputError("Only the rows of a first call may differ in length.")
        return rows

    def _checked_prompt(self, token_ids: Any) -> list[np.ndarray]:
        if token_ids is None:
            length = min(_SAMPLE_PROMPT, (self.max_length + 1) // 2)
            token_ids = made_up_prompt(self.signature, length)
        return as_rows(token_ids, self.signature)

    def _require_room(self, count: int, used: int | None = None) -> None:
        used = self.length if used is None else used
        if used + count > self.max_length:
            is_models = self.max_length == self.signature.context
            way = (
                "the model has no more positions" if is_models else "or give a larger `max_length`"
            )
            raise InputError(
                f"The KV cache is full: it holds {used:,} of {plural(self.max_length, 'token')}, "
                f"so {count:,} more do not fit. Call `reset`{';' if is_models else ','} {way}."
            )
