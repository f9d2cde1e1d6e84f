"""The lines of Python that made a node.

A file's lines stay text in its nodes' properties until someone asks for them, so loading and
rewriting pay nothing for them.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType

LOCATIONS_KEY = "workbench.locations"
TORCH_STACK_KEY = "pkg.torch.onnx.stack_trace"
TORCH_MODULES_KEY = "pkg.torch.onnx.name_scopes"
MOST_FRAMES = 32

_NO_MODULE = ("", "_empty_nn_module_stack_from_metadata_hook")  # as torch's exporter spells it
_FRAME = re.compile(r'\s*File "(.*)", line (\d{1,9}), in (.*)')
_INSIDE_TORCH = re.compile(
    r"(^|[/\\])(((site|dist)-packages[/\\](torch|onnxscript))|torch[/\\](nn|fx|_\w+))[/\\]"
)
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BUILDERS = tuple(
    PACKAGE + os.path.join(*parts) for parts in (("ops", ""), ("ir", "value.py"), ("ir", "op.py"))
)
_LIBRARIES = (PACKAGE, "<frozen", *map(sysconfig.get_path, ("stdlib", "purelib")))


@dataclass(frozen=True, slots=True)
class Location:
    """One line of Python. `caller` is the line that called its function, if that is known.

    All of it may come from a model's file, so `file` is a claim, and not a path to trust.
    """

    file: str
    line: int
    function: str
    code: str
    caller: Location | None = field(default=None, compare=False)

    @property
    def stack(self) -> list[Location]:
        """This line, and then its callers outwards."""
        frames = [self]
        while caller := frames[-1].caller:
            frames.append(caller)
        return frames

    @property
    def short(self) -> str:
        """As "model.py:42"."""
        return f"{file_name(self.file)}:{self.line}"

    def fits(self, text: str) -> bool:
        """Whether `text` is this line's "model.py:42", with any part of the folders before it."""
        whole = f"/{self.file}:{self.line}".replace("\\", "/").lower()
        return whole.endswith("/" + text.replace("\\", "/").lower())

    def __repr__(self) -> str:
        return f"{self.short} in {self.function}" + f": {self.code}" * bool(self.code)


def file_name(path: str) -> str:
    """The last part of a path, which may be from another operating system."""
    return path.replace("\\", "/").rpartition("/")[2]


def is_inside_torch(file: str) -> bool:
    return file.startswith("<eval_with_key>") or bool(_INSIDE_TORCH.search(file))


def linked(frames: Iterable[tuple[str, int, str, str]]) -> Location | None:
    """The last of these frames, each of which was called by the one before it."""
    location = None
    for frame in list(frames)[-MOST_FRAMES:]:
        location = Location(*frame, location)
    return location


def users_line(location: Location) -> Location:
    """The line that called into torch says more than `F.linear(input, self.weight)` does."""
    return next((x for x in location.stack if not is_inside_torch(x.file)), location)


def location_of_frames(frames: Sequence[FrameType]) -> Location | None:
    """Of running frames, the innermost first."""
    return linked(
        described(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        for frame in reversed(frames)
    )


def described(file: str, line: int | None, function: str) -> tuple[str, int, str, str]:
    """A frame of this process, with its code."""
    linecache.checkcache(file)  # the module may have been edited and reloaded
    return file, line or 0, function, linecache.getline(file, line or 0).strip()


def building_line() -> Location | None:
    """The user's line that is applying an op. None if it is a reader or a pass of ours."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_BUILDERS):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.startswith(PACKAGE):
        return None
    frames: list[FrameType] = [frame]
    while (outer := frames[-1].f_back) and len(frames) < MOST_FRAMES:
        file = outer.f_code.co_filename
        if file.startswith(_LIBRARIES) or "site-packages" in file:
            break
        frames.append(outer)
    return location_of_frames(frames)


def stated_locations(properties: Mapping[str, str]) -> tuple[Location, ...]:
    """Those in an ONNX node's `metadata_props`: ours, or else those of torch's exporter."""
    text = properties.get(LOCATIONS_KEY) or properties.get(TORCH_STACK_KEY)
    return parse_locations(text) if isinstance(text, str) else ()


def as_text(locations: Iterable[Location], with_callers: bool = True) -> str:
    """A traceback for each, as torch writes them, with an empty line between two."""
    stacks = (reversed(x.stack) if with_callers else [x] for x in locations)
    return "\n\n".join("\n".join(map(_frame_text, stack)) for stack in stacks)


def stated_modules(properties: Mapping[str, str]) -> list[str]:
    """The paths of the torch modules around an ONNX node, the outermost first.

    The file has a list such as ['', 'model', 'model.layer.5', 'model.layer.5.mlp', 'linear_34'].
    """
    listing = properties.get(TORCH_MODULES_KEY)
    paths = re.findall(r"'([^']*)'", listing)[:-1] if isinstance(listing, str) else []
    return [path for path in paths if path not in _NO_MODULE]


def _frame_text(x: Location) -> str:
    return f'File "{x.file}", line {x.line}, in {x.function}' + f"\n    {x.code}" * bool(x.code)


@lru_cache(maxsize=4096)
def parse_locations(text: str) -> tuple[Location, ...]:
    stacks = (linked(_frames(stack.split("\n"))) for stack in text.split("\n\n"))
    return tuple(users_line(stack) for stack in stacks if stack)


def _frames(lines: list[str]) -> Iterator[tuple[str, int, str, str]]:
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if found := _FRAME.fullmatch(line):
            code = "" if _FRAME.fullmatch(following) else following.strip()
            yield found[1], int(found[2]), found[3].strip(), code
