from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.bench.profiles import profile_of, profile_with_names, small_graph, small_profile
from tests.ui.models import stacked
from workbench.backends.opencl.tools.peaks import Peaks
from workbench.drawing.charts import CHARTS, Request, draw_chart, naming, roofline
from workbench.drawing.charts.naming import place_of

ODD_NAMES = ("<script>alert(1)</script>", r"$\frac{a$ & b", "名前\x00\u202e", "long" * 2000)


def chart(name, profile=None, **options):
    return draw_chart(name, Request(profile or small_profile(), **options))


def texts(sheet):
    return [text.get_text() for text in sheet.figure.texts]


def bar_lengths(sheet):
    return [patch.get_width() * 1e3 for patch in sheet.figure.axes[0].patches]


def names_picked(sheet, profile):
    return [profile.executable.graph.node(spot.nodes[0]).name for spot in sheet.spots]


def test_the_summary_sets_the_parts_of_a_run_apart():
    sheet = chart("summary")
    assert bar_lengths(sheet) == pytest.approx([10, 10, 9, 0, 1])
    assert {"kernel", "transfer", "unexplained", "compiling, once"} <= set(texts(sheet))


def test_kernels_are_ranked_and_those_left_out_are_added_up():
    profile = small_profile()
    sheet = chart("kernels", profile, rows=2)
    assert bar_lengths(sheet) == pytest.approx([5, 3])
    assert names_picked(sheet, profile) == ["product", "again"]
    assert "Not shown: 1 row, 1 ms in all." in " ".join(texts(sheet))
    assert "55.6%" in texts(sheet)


def test_names_lose_only_the_whole_scopes_that_they_share():
    names = ["/net/layer.1/Conv", "/net/layer.10/Conv", "image"]
    assert naming.without_common_scope(names) == ["…/layer.1/Conv", "…/layer.10/Conv", "image"]
    assert naming.without_common_scope(names[:1]) == names[:1]


def test_op_types_add_up_their_kernels():
    assert bar_lengths(chart("ops")) == pytest.approx([8, 1])


def test_scopes_nest_and_hold_the_time_of_their_nodes():
    value = x = wb.parameter("x", "f32", (4,))
    for scope in ("first", "second"):
        for index in range(4):
            value = wb.ops.Sin()(value, name=f"{scope}{index}", scope=scope)
    executable = wb.compile(wb.Graph([x], [value]), "interpreter", optimize=False)
    sheet = chart("scopes", profile_of(executable, {"first0": 1, "first3": 2, "second1": 7}))
    assert [spot.tip.split("\n")[0] for spot in sheet.spots] == [
        "second",
        "second/Sin",
        "first",
        "first/Sin",
    ]
    assert bar_lengths(sheet) == pytest.approx([7, 7, 3, 3])


def test_a_fused_kernel_is_compared_with_all_that_it_replaced():
    fused = wb.compile(small_graph())
    product, again = dict.fromkeys(kernel.node.id for kernel in fused.kernels)
    sheet = chart(
        "kernels", profile_of(fused, {product: 2, again: 3}, [1]), baseline=small_profile()
    )
    assert bar_lengths(sheet) == pytest.approx([5 + 1, 3, 2, 3])
    assert {"3× faster", "no change"} <= set(texts(sheet))


def test_the_timeline_shows_the_median_run_and_can_be_narrowed():
    profile = small_profile()
    whole = chart("timeline", profile)
    assert whole.time_axes.get_xlim() == pytest.approx((0, 9e-3))
    widths = np.array([spot.width for spot in whole.spots])
    assert widths / widths[1] == pytest.approx([5, 1, 3], rel=0.01)
    narrow = chart("timeline", profile, window=(5.5e-3, 7e-3))
    assert names_picked(narrow, profile) == ["positive", "again"]


def test_the_roofline_places_a_node_under_its_roof(monkeypatch):
    monkeypatch.setattr(roofline, "peaks_of", lambda executable: Peaks(1e6, 76800, 1e6))
    sheet = chart("roofline")
    assert sheet.figure.axes[0].collections[0].get_offsets()[0].tolist() == [128 / 192, 128 / 5e-3]
    assert sheet.spots[0].tip.endswith("0.667 FLOPs a byte: 50% of the memory roof")


def test_memory_shows_the_backends_plan_or_else_models_one():
    assert "The pool is 192 B; at most 64 B is live" in " ".join(texts(chart("memory")))
    modelled = " ".join(texts(chart("memory", profile_with_names("a", "b", "c", "d"))))
    assert "The pool is 32 B" in modelled and "48 B" in modelled and "Modelled" in modelled


@pytest.mark.parametrize("name", CHARTS)
def test_odd_names_stay_text_and_inside_the_picture(name, recwarn):
    profile = profile_with_names(*ODD_NAMES)
    with matplotlib.rc_context({"text.usetex": True}):  # the user's settings are not ours
        sheet = chart(name, profile, baseline=profile, width=600)
        picture = sheet.render("svg")
    assert not any(
        element.tag.endswith("script") for element in ElementTree.fromstring(picture).iter()
    )
    for text in sheet.figure.texts:
        box = text.get_window_extent()
        assert -1 <= box.x0 <= box.x1 <= sheet.width + 1, text
    assert not [warning for warning in recwarn if "Glyph" not in str(warning.message)]


@pytest.mark.parametrize("name", CHARTS)
def test_a_graph_that_does_no_work_still_has_charts(name):
    executable = wb.compile(wb.parse("x: f32[2]\nreturn x"), "interpreter")
    assert chart(name, executable.profile([1, 2], iterations=1)).render("svg").startswith(b"<?xml")


def test_charts_are_drawn_to_files_with_no_browser(tmp_path):
    profile = small_profile()
    for name in ("first.svg", "second.svg", "dark.png"):
        wb.draw(profile, tmp_path / name, chart="ops", theme="dark")
    assert (tmp_path / "first.svg").read_bytes() == (tmp_path / "second.svg").read_bytes()
    assert max(Image.open(tmp_path / "dark.png").getpixel((0, 0))[:3]) < 50
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'roofline'"):
        wb.draw(profile, tmp_path / "chart.svg", chart="rooflin")


def test_a_backward_graphs_kernels_are_placed_at_its_own_nodes():
    _, backward, _ = wb.split_gradient(stacked(2), ["x"])
    executable = wb.compile(backward, "interpreter", optimize=False)
    profile = executable.profile(*wb.random_inputs(backward), iterations=1)
    for counter in profile.counters:
        assert place_of(profile, counter).endswith(backward.nodes[counter.node].name)
