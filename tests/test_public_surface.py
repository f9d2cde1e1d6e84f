"""What is public stays for good. Add to these lists and files; never take from them."""

import enum
import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from tests.support import DATA

ROOT = Path(__file__).parents[1]


def table_rows(heading):
    section = (ROOT / "docs" / "api.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return [row.split("|")[1:3] for row in section.splitlines() if row.startswith("| `")]


def public_callables():
    """Each public function and class by its full name."""
    found = {f"workbench.{name}": getattr(wb, name) for name in wb.__all__}
    for package, names in table_rows("Subpackages"):
        module = importlib.import_module(package.strip(" `"))
        listed = module.__all__ if "__all__" in names else re.findall(r"`(\w+)`", names)
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in listed}
    return {name: item for name, item in found.items() if callable(item)}


def parameters(item):
    """As "name", "name=" if it has a default, and with a "*" for what is not positional."""
    if isinstance(item, type) and issubclass(item, BaseException | enum.Enum):
        return []
    return [
        "*" * (p.kind > p.POSITIONAL_OR_KEYWORD) + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(item).parameters.values()
    ]


def test_the_top_level_is_what_the_manual_lists():
    listed = {
        name for names, _ in table_rows("`workbench`") for name in re.findall(r"`(\w+)[`(.]", names)
    }
    assert listed == set(wb.__all__)


def test_every_released_call_still_works():
    released = json.loads((DATA / "public_surface.json").read_text())
    current = {name: parameters(item) for name, item in public_callables().items()}
    assert not released.keys() - current.keys()
    new = {name: " ".join(current[name]) for name in current.keys() - released.keys()}
    assert not new, f"Add to tests/data/public_surface.json: {json.dumps(new)}"
    for name, before in released.items():
        now, before = current[name], before.split()
        positional = [p for p in before if not p.startswith("*")]
        assert now[: len(positional)] == positional and set(before) <= set(now), name
        assert all(p.endswith("=") for p in set(now) - set(before)), name


def test_importing_loads_no_heavy_library():
    script = "import sys, workbench; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"pyopencl", "onnx", "scipy", "ml_dtypes", "matplotlib", "ipywidgets", "mpi4py"}
    assert not heavy.intersection(loaded.stdout.split())


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_manuals_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!http|#)([^)#\s]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
