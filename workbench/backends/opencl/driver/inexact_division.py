"""Making an exact device divide as Xe-LP does: `a / b` becomes `a * (1 / b)` for floats.

No compiler option does just that, so the text is rewritten on its way to the compiler. Only the
compiler knows the operands' types, so each `/` becomes an expression that chooses by them, and
that is still a constant where integers are divided.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import pyopencl as cl

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.programs import BuildError, ProgramCache

_FLOATS = ", ".join(f"float{lanes}: 1" for lanes in ("", 2, 3, 4, 8, 16))
_MACROS = f"""\
#define IS_F32_(x) _Generic((x), {_FLOATS}, default: 0)
#define PICK_(a, b, yes, no) __builtin_choose_expr(IS_F32_(a) || IS_F32_(b), yes, no)
#define OVER_(a, b) * (PICK_(a, b, 1.0f, 1) / PICK_(a, b, (b), 1)) / PICK_(a, b, 1, (b))
#line 1
"""
_TOKEN = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"])*"|\\\n|\s+|\.?\d(?:[eEpP][-+]|[\w.])*|\w+|->|##|/=|.', re.S
)
_DIRECTIVE = re.compile(r"^([ \t]*#[ \t]*(?:define[ \t]+(\w+)(?:\([^)]*\))?)?)((?:\\\n|.)*)", re.M)
_CLOSERS = {"(": ")", "[": "]"}
_JOINERS = (".", "->", "##")


class InexactPrograms(ProgramCache):
    """Builds each kernel with its divisions rewritten."""

    def kernels(self, wanted: Sequence[KernelSource]) -> list[cl.Kernel]:
        try:
            return super().kernels([each._replace(source=inexact(each.source)) for each in wanted])
        except BuildError as error:
            built = super().kernels(wanted)  # An error is best told of the text as it was written.
            message = f"The divisions of {error.kernel.entry} could not be made inexact."
            warnings.warn(f"{message} This plan divides exactly.", stacklevel=2)
            return built


def inexact(source: str) -> str:
    """`source` on the same lines, but for the preprocessor's own arithmetic."""
    directives = list(_DIRECTIVE.finditer(source))
    bodies = [(match[2], match[3]) for match in directives]
    tested = {word for name, body in bodies if not name for word in re.findall(r"\w+", body)}
    for _ in range(len(bodies)):  # Add the macros that those in an `#if` expand to.
        used = {
            word for name, body in bodies if name in tested for word in re.findall(r"\w+", body)
        }
        if used <= tested:
            break
        tested |= used
    # `a / MACRO` divides only by the first factor of a macro that has no brackets around it.
    loose = {name for name, body in bodies if name and not _is_one_operand(body)}
    pieces, end = [_MACROS], 0
    for match in directives:
        is_code = match[2] and match[2] not in tested
        pieces += [_rewritten(source[end : match.start()], loose), match[1]]
        pieces.append(_rewritten(match[3], loose) if is_code else match[3])
        end = match.end()
    return "".join([*pieces, _rewritten(source[end:], loose)])


def _rewritten(code: str, loose: set[str]) -> str:
    tokens = _TOKEN.findall(code)
    places = [n for n, token in enumerate(tokens) if not _is_blank(token)]
    words = [tokens[n] for n in places]
    for at in (n for n, word in enumerate(words) if word == "/"):
        end = _operand_end(words, at + 1)
        if end is None or loose.intersection(words[at + 1 : at + 2]):
            continue
        left = words[_operand_start(words, at) : at]
        left = [] if not left or left[0] in loose else left
        tokens[places[at]] = f"OVER_(({' '.join(left) or 0}), ("
        tokens[places[end - 1]] += "))"
    return "".join(tokens)


def _is_blank(token: str) -> bool:
    return token.isspace() or token.startswith(("//", "/*", "\\\n"))


def _is_name(word: str) -> bool:
    return bool(re.match(r"\w|\.\d", word))


def _is_one_operand(code: str) -> bool:
    words = [token for token in _TOKEN.findall(code) if not _is_blank(token)]
    return _operand_end(words, 0) == len(words)


def _operand_end(words: Sequence[str], at: int) -> int | None:
    """Past the signs, casts, name, calls, subscripts and members that start at `at`."""
    while at < len(words) and words[at] in "-+!~*":
        at += 1
    start = at
    while at < len(words):
        if words[at] in _CLOSERS:
            at = _partner(words, at, 1)
        elif not (_is_name(words[at]) or words[at] in _JOINERS):
            break
        at += 1
    return at if start < at <= len(words) else None


def _operand_start(words: Sequence[str], end: int) -> int:
    """Of the operand that ends before `end`, with its casts. It only tells the type."""
    at = end
    while at > 0 and words[at - 1] not in ("return", "else", "do", "case"):
        if words[at - 1] in _CLOSERS.values():
            opener = _partner(words, at - 1, -1)
            if opener < 0 or words[opener - 1 : opener] in (["if"], ["for"], ["while"]):
                break
            at = opener
        elif _is_name(words[at - 1]) or words[at - 1] in _JOINERS:
            at -= 1
        else:
            break
    return at


def _partner(words: Sequence[str], at: int, step: int) -> int:
    """The bracket that matches the one at `at`, or a position outside `words`."""
    depth = 0
    while 0 <= at < len(words):
        depth += (words[at] in _CLOSERS) - (words[at] in _CLOSERS.values())
        if depth == 0:
            break
        at += step
    return at
