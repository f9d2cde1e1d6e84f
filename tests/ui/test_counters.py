import pytest

import workbench as wb
from tests.bench.profiles import profile_of, small_graph, small_profile
from workbench.runtime import Event, Profile, Timing
from workbench.ui import Counters


def test_picking_a_bar_selects_its_node():
    profile = small_profile()
    counters = Counters(profile)
    counters.pick(1)
    assert profile.executable.graph.node(counters.selected).name == "again"
    assert counters.highlight["spots"] == [1]
    assert counters.highlight["lines"][-1] == "from again"


def test_a_source_node_lights_the_kernel_that_took_it_in():
    graph = small_graph()
    fused = wb.compile(graph)
    product, again = dict.fromkeys(kernel.node.id for kernel in fused.kernels)
    counters = Counters(
        profile_of(fused, {product: 1, again: 2}), selected=graph.node("positive").id
    )
    assert [counter.origins for counter in counters.selected_counters] == [("product", "positive")]
    assert counters.highlight["spots"] == [1]


def test_state_set_from_python_redraws():
    counters = Counters(small_profile(), rows=1)
    assert len(counters.marks) == 1 and counters.picture["more_rows"] == 2
    counters.chart, counters.window, counters.width = "timeline", (0, 4e-3), 500
    assert counters.figure.axes[0].get_xlim() == (0, 4e-3)
    assert (counters.picture["title"], counters.picture["width"]) == ("Timeline", 500)


def test_it_saves_the_chart_or_the_counters(tmp_path):
    counters = Counters(small_profile(), small_profile(product=45), chart="ops")
    counters.save(tmp_path / "chart.svg")
    counters.save(tmp_path / "counters.csv")
    assert "6× faster" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
    assert (tmp_path / "counters.csv").read_text().startswith("name,kind,op")


def test_only_a_change_that_stands_clear_of_the_noise_is_given_as_one():
    picture = Counters(small_profile(), small_profile(product=6, again=300)).picture["svg"]
    assert all(verdict in picture for verdict in ("within noise", "no change", "100× faster"))


@pytest.mark.parametrize("options", [{"chart": "pie"}, {"window": (2, 1)}, {"baseline": "fast"}])
def test_bad_options_are_refused(options):
    with pytest.raises(wb.WorkbenchError):
        Counters(small_profile(), **options)


def test_the_parts_in_the_headline_add_up_to_the_run_that_they_are_of():
    executable = wb.compile(small_graph(), "interpreter")
    node = executable.trace.graph.node("again").id
    # In milliseconds: kernel, transfer and the whole. The medians, 2.5 and 1.5, would not add up.
    times = [(1, 1, 3), (2, 6, 9), (7, 2, 11), (3, 1, 20)]
    runs = [
        [Event("k", "kernel", node, 0, k / 1e3), Event("t", "transfer", None, k / 1e3, t / 1e3)]
        for k, t, _ in times
    ]
    counted = Timing(tuple(whole / 1e3 for *_, whole in times))
    headline = Counters(Profile(executable, runs, counted, Timing((0.005,)))).headline
    text = " ".join(f"{each['sign']} {each['value']}".strip() for each in headline[:-1])
    assert text == "5 ms 10 ms = 4.5 ms + 4 ms + 1.5 ms"
