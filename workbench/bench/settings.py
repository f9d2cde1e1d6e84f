"""What a benchmark is asked to do."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from workbench.ir import InputError, suggest
from workbench.numerics import ENGINE

OWN_ENGINE = "workbench"
PLAIN_CALLS = "workbench:calls"
"""Our executable on a decoder, with the cache passed in and out as arrays."""
GENAI = "onnxruntime-genai"
AT_DEFAULT = ":default"
PEERS = (
    "onnxruntime",
    GENAI,
    "openvino",
    "openvino:default",
    "openvino:GPU",
    "openvino:GPU:default",
)

Mode = Literal["copy", "no-copy", "double-buffer"]


@dataclass(frozen=True)
class Settings:
    """`iterations` are shared out among `rounds`, and each round starts with `warmup` more.

    With no iterations, a model is only loaded and sized. A decoder's iterations are of its
    prompt, and each round ends with `tokens` tokens.
    """

    backend: str = "opencl"
    device: str | None = None
    target: str | None = None
    emulate: str | None = None
    precision: str | None = None
    optimize: bool = True
    tune: bool = False
    shapes: Mapping[str, tuple[int | str | None, ...]] = field(default_factory=dict)
    batch: int | None = None
    dynamic: bool = False
    seed: int = 0
    prompt: int | None = None
    tokens: int = 32
    plain_calls: bool = False
    iterations: int = 20
    warmup: int = 1
    rounds: int = 5
    mode: Mode = "copy"
    peers: tuple[str, ...] = ()
    tolerance: float = ENGINE.f32
    startup: bool = False
    timeout: float | None = None

    def __post_init__(self) -> None:
        least = {
            "iterations": 0,
            "warmup": 0,
            "rounds": 1,
            "batch": 1,
            "seed": 0,
            "prompt": 1,
            "tokens": 0,
            "tolerance": 0,
            "timeout": 1,
        }
        for name, lowest in least.items():
            if (value := getattr(self, name)) is not None and not lowest <= value < math.inf:
                raise InputError(f"--{name} must be {lowest} or more; got {value}.")
        for peer in self.peers:
            if peer not in PEERS:
                raise InputError(f"There is no peer {peer!r}. {suggest(peer, PEERS)}")
        if self.peers and self.mode != "copy":
            raise InputError(f"Peers are timed with their copies, so --vs excludes --{self.mode}.")

    @property
    def backend_options(self) -> dict[str, str | None]:
        return {name: getattr(self, name) for name in ("device", "target", "emulate", "precision")}

    @property
    def round_sizes(self) -> list[int]:
        """The timed iterations of each round. An engine with no peers needs only one round."""
        rounds = min(self.rounds if self.peers or self.plain_calls else 1, self.iterations)
        return [(self.iterations + index) // rounds for index in range(rounds)]
