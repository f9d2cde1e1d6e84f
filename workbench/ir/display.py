"""How objects of the lower packages show themselves in a notebook without importing the views."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    """The top-level package sets `show`."""

    show: ClassVar[Callable[[Any], None]]

    def _ipython_display_(self) -> None:
        Displayable.show(self)
