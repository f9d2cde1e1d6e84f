"""The disk cache, which makes a model's second start quick. See docs/cache.md."""

from workbench.cache.settings import configure
from workbench.cache.usage import clear, info

__all__ = ["clear", "configure", "info"]
