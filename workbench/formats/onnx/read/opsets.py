"""Which versions of ONNX's ops the readers understand.

A new version of an op may give the same node another meaning, so it is never read as the old one.
"""

from __future__ import annotations

from collections.abc import Mapping

from onnx import defs

from workbench.ir import UnsupportedError

# The newest opset of each domain that the readers were checked against.
KNOWN_OPSETS = {"": 29, "com.microsoft": 1}


def require_known_opsets(opsets: Mapping[str, int]) -> None:
    """Refuse an opset that neither the readers nor the installed onnx package describe."""
    described = KNOWN_OPSETS | {"": max(KNOWN_OPSETS[""], defs.onnx_opset_version())}
    for domain, newest in described.items():
        if opsets.get(domain, newest) > newest:
            raise UnsupportedError(
                f"It uses opset {opsets[domain]} of {domain or 'ONNX'}, in which ops may have "
                f"changed their meaning; the newest that is known here is {newest}. "
                "Export it with an older opset, or upgrade."
            )


def is_newer_than_its_reader(schema: defs.OpSchema | None) -> bool:
    """Whether a later onnx package has a version of this op that no reader has seen."""
    return schema is not None and schema.since_version > KNOWN_OPSETS.get(schema.domain, 2**31)
