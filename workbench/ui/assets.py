"""Hands the files in `static/` to the browser, with no build step and no network."""

from __future__ import annotations

import json
import re
from functools import cache
from importlib import resources

from workbench.drawing.theme import palette

_IMPORT = re.compile(r'\bfrom "\./([\w.-]+\.js)"')


def _read(name: str) -> str:
    return (resources.files("workbench.ui") / "static" / name).read_text(encoding="utf-8")


@cache
def linked_script(entry: str) -> str:
    """One ES module that carries `entry` and all that it imports, and exports its default."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        if name not in sources:
            source = _read(name)
            for imported in _IMPORT.findall(source):
                add(imported)
            sources[name] = source

    add(entry)
    return f"const sources = {json.dumps(sources)};\n{_read('loader.js')}"


@cache
def style_sheet(names: tuple[str, ...]) -> str:
    """The theme's colours as CSS variables, the shared styles, then `names`."""
    themes = [
        f'.wb-view[data-theme="{theme}"] {{ color-scheme: {theme}; '
        + " ".join(f"--wb-{role}: {colour};" for role, colour in palette(theme == "dark").items())
        + " }"
        for theme in ("light", "dark")
    ]
    return "\n".join([*themes, *map(_read, ("view.css", "canvas.css", *names))])
