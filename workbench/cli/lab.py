"""`workbench lab`: copy the tutorials to the user's folder, and start JupyterLab on the tour."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
from pathlib import Path

import workbench
from workbench.common.files import as_path, atomic_write
from workbench.ir import FormatError

TOUR = "01_tour.ipynb"
RECORD = ".copied.json"
_NO_MODEL = "MODEL = None"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="take the tour on this model")
    parser.add_argument(
        "--dir",
        default="workbench-tutorials",
        help="where the tutorials go (default: %(default)s, in the current folder)",
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--port", type=int, help="the port to serve on")
    parser.epilog = "Further options of the form --NAME=VALUE go to JupyterLab."
    parser.set_defaults(passed_on=[])


def run(arguments: argparse.Namespace) -> int:
    folder = as_path(arguments.dir).resolve()
    model = arguments.model and as_path(arguments.model).resolve()
    if model:
        workbench.load(model)  # a bad file is reported here, not in a browser tab
    tour = copy_tutorials(folder, model)
    options = [
        str(tour),
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/{tour.name}",
    ]
    options += ["--no-browser"] * arguments.no_browser
    options += [f"--port={arguments.port}"] * (arguments.port is not None)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        options.append("--allow-root")

    from jupyterlab.labapp import main

    print(f"The tutorials are in {folder}", flush=True)
    main(argv=[*options, *arguments.passed_on])
    return 0


def copy_tutorials(folder: Path, model: Path | None = None) -> Path:
    """Copy what is missing, and update what is as we left it. Returns the tour to open."""
    files = {path.name: path.read_bytes() for path in sorted(_tutorials().glob("*.ipynb"))}
    tour = TOUR
    if model:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", model.stem)[:40]
        tour = f"tour_{stem}_{_digest(os.fsencode(model))[:6]}.ipynb"
        files[tour] = _tour_of(model, files[TOUR])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        copied = _read_record(folder)
        for name, content in files.items():
            present = _digest((folder / name).read_bytes()) if (folder / name).exists() else None
            if present is None or (present == copied.get(name) != _digest(content)):
                with atomic_write(folder / name) as file:
                    file.write(content)
                copied[name] = _digest(content)
    except OSError as error:
        raise FormatError(f"Cannot copy the tutorials to {folder}: {error.strerror}.") from None
    with atomic_write(folder / RECORD) as file:
        file.write(json.dumps({"version": 1, "sha256": copied}, indent=1).encode())
    return folder / tour


def _tutorials() -> Path:
    package = Path(workbench.__file__).parent
    in_checkout = package.parent / "notebooks"
    return package / "notebooks" if (package / "notebooks" / TOUR).exists() else in_checkout


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_record(folder: Path) -> dict[str, str]:
    """What we last wrote. With no readable record, every file counts as edited."""
    try:
        return dict(json.loads((folder / RECORD).read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _tour_of(model: Path, tour: bytes) -> bytes:
    notebook = json.loads(tour)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            source = "".join(cell["source"]).replace(_NO_MODEL, f"MODEL = {str(model)!r}")
            cell.update(source=source, outputs=[], execution_count=None)
    return json.dumps(notebook, indent=1).encode()
