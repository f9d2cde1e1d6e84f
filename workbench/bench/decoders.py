"""The ways that engines decode. Each runs a prompt, and then its own greedy tokens."""

from __future__ import annotations

import json
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.decoding.feeds import Piece, last_logits
from workbench.ir import FormatError

if TYPE_CHECKING:
    from workbench.decoding import Decoder
    from workbench.decoding.signature import Signature

_GENAI_CONFIG = "genai_config.json"


class Generated(NamedTuple):
    """`tokens` is (batch, n); `samples` has the seconds that each but the first took."""

    tokens: np.ndarray
    samples: list[float]


class Stepper(ABC):
    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def start(self, prompt: np.ndarray) -> np.ndarray:
        """The logits of the prompt's last position."""

    @abstractmethod
    def step(self, tokens: np.ndarray) -> np.ndarray:
        """The logits after `tokens`, of (batch, 1), which are the greedy ones."""

    def time_prompts(self, prompt: np.ndarray, iterations: int, warmup: int) -> list[float]:
        samples = []
        for _ in range(warmup + iterations):
            self.reset()
            began = time.perf_counter()
            self.start(prompt)
            samples.append(time.perf_counter() - began)
        return samples[warmup:]

    def time_tokens(self, prompt: np.ndarray, count: int) -> Generated:
        """A token's time includes choosing the next."""
        self.reset()
        tokens, samples = [self.start(prompt).argmax(1)[:, None]], []
        for _ in range(count):
            began = time.perf_counter()
            tokens.append(self._next(tokens[-1]))
            samples.append(time.perf_counter() - began)
        return Generated(np.hstack(tokens), samples)

    def _next(self, tokens: np.ndarray) -> np.ndarray:
        return self.step(tokens).argmax(1)[:, None]


class OwnStepper(Stepper):
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder

    def reset(self) -> None:
        self.decoder.reset()

    def start(self, prompt: np.ndarray) -> np.ndarray:
        return self.decoder(prompt)

    def step(self, tokens: np.ndarray) -> np.ndarray:
        return self.decoder(tokens)


class ArrayStepper(Stepper):
    """Plain calls, which pass the cache in and out as arrays. `run` takes the inputs by name."""

    def __init__(
        self, run: Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]], signature: Signature
    ) -> None:
        self._run, self._signature = run, signature
        self._feed: dict[str, np.ndarray] = {}

    def reset(self) -> None:
        self._feed = {}

    def start(self, prompt: np.ndarray) -> np.ndarray:
        self._feed = prompt_feed(self._signature, prompt)
        self._piece = Piece.of(prompt)
        return self._call()

    def step(self, tokens: np.ndarray) -> np.ndarray:
        self._piece = self._piece.followed_by(tokens)
        for position, array in self._piece.arrays(self._signature).items():
            self._feed[self._signature.input_names[position]] = array
        return self._call()

    def _call(self) -> np.ndarray:
        outputs, signature = self._run(self._feed), self._signature
        for cache in signature.caches:
            self._feed[signature.input_names[cache.input]] = outputs[cache.output]
        return last_logits(outputs[signature.logits])


class GenaiStepper(Stepper):
    """onnxruntime-genai's own loop, which keeps the cache in place and chooses the tokens."""

    def __init__(self, package: Any, folder: Path, batch: int, max_length: int) -> None:
        self._package, self._model = package, package.Model(str(folder))
        self._options = package.GeneratorParams(self._model)
        # It would stop at the end of the text, which no other engine knows of.
        self._options.set_search_options(
            batch_size=batch, max_length=max_length, min_length=max_length, do_sample=False
        )
        self.reset()

    def reset(self) -> None:
        self._generator: Any = None  # so that two caches are never held
        self._generator = self._package.Generator(self._model, self._options)

    def start(self, prompt: np.ndarray) -> np.ndarray:
        self._generator.append_tokens(prompt.astype(np.int32))
        logits = last_logits(self._generator.get_logits()).copy()
        self._generator.generate_next_token()  # only chooses; the next such call runs the token
        return logits

    def step(self, tokens: np.ndarray) -> np.ndarray:
        return last_logits(self._generator.get_logits())

    def _next(self, tokens: np.ndarray) -> np.ndarray:
        self._generator.generate_next_token()
        return np.array(self._generator.get_next_tokens(), np.int64)[:, None]


def prompt_feed(signature: Signature, prompt: np.ndarray) -> dict[str, np.ndarray]:
    """All of a model's inputs for a prompt, with an empty cache."""
    arrays = Piece.of(prompt).arrays(signature)
    arrays |= {cache.input: cache.empty(len(prompt)) for cache in signature.caches}
    return {name: arrays[position] for position, name in enumerate(signature.input_names)}


def genai_config_of(model: Path) -> Path | None:
    candidates = (model.with_suffix(".genai.json"), model.with_name(_GENAI_CONFIG))
    return next((path for path in candidates if path.is_file()), None)


def stage_for_genai(model: Path, config: Path, folder: Path) -> None:
    """It takes only a folder that holds the model, its weights and a config of a fixed name."""
    import onnx

    try:
        settings = json.loads(config.read_bytes())
        settings["model"]["decoder"]["filename"] = model.name
    except (ValueError, LookupError, TypeError):
        raise FormatError(f"{config} is not a config of onnxruntime-genai's.") from None
    (folder / _GENAI_CONFIG).write_text(json.dumps(settings))
    tensors = onnx.load(model, load_external_data=False).graph.initializer
    weights = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    for name in (model.name, *weights):  # loading the model has shown that these lie below it
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.parent / name, folder / name)
