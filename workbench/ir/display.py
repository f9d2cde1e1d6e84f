"""How graphs, traces and profiles show themselves at the end of a notebook cell."""


class Displayable:
    def _ipython_display_(self) -> None:
        from workbench.ui.display import show  # the widgets load only in a notebook

        show(self)
