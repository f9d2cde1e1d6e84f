"""Finding a library among the files that pip has installed."""

from __future__ import annotations

import csv
from collections.abc import Collection
from importlib import metadata
from pathlib import Path


def installed_files(package: metadata.Distribution, names: Collection[str]) -> dict[str, Path]:
    """Those of its files that have these names. `package.files` takes 50 times as long."""
    lines = (package.read_text("RECORD") or "").splitlines()
    rows = csv.reader(line for name in names for line in lines if name in line)
    paths = (Path(str(package.locate_file(row[0]))) for row in rows)
    return {path.name: path for path in paths if path.name in names and path.exists()}
