"""A decoder's profile, by mouse and keyboard."""

from pathlib import Path

from playwright.sync_api import expect

SETUP = f"""import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import workbench as wb
from tests.decoding.models import PROMPT, TINY
profile = wb.Decoder(TINY.concat_form(), backend="interpreter").profile([PROMPT], iterations=2)
view = wb.explore(profile)
view"""


def test_the_phase_turns_every_chart_and_a_layer_is_picked(notebook):
    output, page = notebook.run(SETUP), notebook.page
    chart = output.locator(".wb-chart")
    expect(chart).to_have_attribute("data-title", "A token after 6, by layer")
    output.get_by_role("button", name="Prompt").focus()
    page.keyboard.press("Enter")
    expect(chart).to_have_attribute("data-title", "A prompt of 6 tokens, by layer")
    notebook.wait_until(f"view.width == {chart.evaluate('(e) => e.parentElement.clientWidth')}")

    bar = notebook.value("view.marks[1]._asdict()")
    assert bar["tip"].startswith("layer 0")
    chart.click(position={"x": 200, "y": bar["y"] + bar["height"] / 2})
    notebook.wait_until(f"view.selected == {bar['nodes'][0]}")

    output.get_by_role("button", name="Timeline").click()
    expect(chart).to_have_attribute("data-title", "Timeline")
    notebook.wait_until("view.profile is profile.prompt")
    output.get_by_role("button", name="Token", exact=True).click()
    notebook.wait_until("view.profile is profile.token and view.chart == 'timeline'")
