"""Names: the scope of a node, which pictures group by, and unique names for saving."""

from __future__ import annotations

import re
from collections.abc import Iterable

from onnx import NodeProto

SCOPE_KEY = "workbench.scope"
_TORCH_KEY = "pkg.torch.onnx.name_scopes"


def scope_in_name(name: str) -> str:
    return name.rpartition("/")[0].strip("/")


def read_scope(node: NodeProto) -> str:
    for entry in node.metadata_props:
        if entry.key == SCOPE_KEY:
            return entry.value
        if entry.key == _TORCH_KEY:
            return _torch_scope(entry.value)
    return scope_in_name(node.name)


def _torch_scope(listing: str) -> str:
    """From a list such as ['', 'model', 'model.layer.5', 'model.layer.5.mlp', 'linear_34']."""
    paths = [path for path in re.findall(r"'([^']*)'", listing)[:-1] if path]
    pairs = zip(paths, ["", *paths], strict=False)
    return "/".join(path.removeprefix(outer + ".") for path, outer in pairs)


class Names:
    """Hands out names that differ from all that it has seen."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._next = dict.fromkeys(taken, 1)

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._next:
            name = f"{wish}_{self._next[wish]}"
            self._next[wish] += 1
        self._next[name] = 1
        return name
