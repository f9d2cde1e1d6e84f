"""The name scope of a node, which pictures group by."""

from __future__ import annotations

import re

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
