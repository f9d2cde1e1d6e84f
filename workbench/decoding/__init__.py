"""Running a language model token by token, with its KV cache kept on the device."""

from workbench.decoding.decoder import Decoder
from workbench.decoding.profile import DecoderProfile

__all__ = ["Decoder", "DecoderProfile"]
