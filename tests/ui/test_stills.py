import io

import pytest
from PIL import Image

import workbench as wb
from tests.ui.models import marked_up, stacked
from workbench.ui import Inspector, TreeView


@pytest.mark.parametrize(
    "make",
    [TreeView, Inspector, lambda graph: wb.explore(graph, tab="tree")],
    ids=["tree", "inspector", "tree tab"],
)
def test_a_saved_notebook_keeps_a_picture_of_what_was_shown(make, monkeypatch):
    shown = []
    monkeypatch.setattr("workbench.ui.still.display", lambda item, **_: shown.append(item))
    widget = make(stacked(60))
    widget._ipython_display_()
    widget.select("project_40")
    widget._ipython_display_()
    make(marked_up())._ipython_display_()
    pictures = [item.data for item in shown[1::2]]
    assert len(set(pictures)) == 3 and max(map(len, pictures)) < 60_000
    for picture in pictures:
        with Image.open(io.BytesIO(picture)) as image:
            assert 60 < image.height < 900 and len(image.getcolors()) > 20
