"""Other engines as backends, for comparing results and speed in one line."""

from __future__ import annotations

import importlib.util

from workbench.backends.peers.adapter import PeerBackend
from workbench.backends.peers.onnx_runtime import OnnxRuntimeBackend
from workbench.backends.peers.open_vino import OpenVinoBackend
from workbench.backends.peers.sessions import PeerSession, import_peer

__all__ = [
    "PEERS",
    "OnnxRuntimeBackend",
    "OpenVinoBackend",
    "PeerBackend",
    "PeerSession",
    "import_peer",
    "installed_peers",
]

PEERS: dict[str, type[PeerBackend]] = {
    OnnxRuntimeBackend.name: OnnxRuntimeBackend,
    OpenVinoBackend.name: OpenVinoBackend,
}


def installed_peers() -> list[str]:
    """The keys of `PEERS` whose packages are there. It imports none of them."""
    return [name for name in PEERS if importlib.util.find_spec(name)]
