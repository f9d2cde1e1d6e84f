import re

from playwright.sync_api import expect

from tests.browser.test_graph_view import SETUP, camera


def test_stepping_checking_and_running_again(notebook):
    code = """
trace = wb.optimize(wb.zoo.image_classifier(size=16), ["default", relu_is_identity])
stepper = ui.Stepper(trace); stepper"""
    output, keyboard = notebook.run(SETUP + code), notebook.page.keyboard
    position = output.locator(".wb-position")
    output.get_by_label("Forward").click()
    expect(position).to_have_text(re.compile("^2 of"))
    keyboard.press(".")
    expect(position).to_have_text(re.compile("^3 of"))
    keyboard.press("]")
    notebook.wait_until("stepper.step > 2 and stepper.step == stepper.current_pass.start")
    output.get_by_role("slider").press("End")
    notebook.wait_until("stepper.current is trace.steps[-1]")
    expect(position).to_have_text("{0} of {0}".format(notebook.value("len(trace.steps)")))

    output.get_by_role("button", name="Check", exact=True).click()
    expect(output.locator(".wb-caption .wb-wrong")).to_be_visible()
    expect(output.locator(".wb-verdicts .wb-wrong")).to_contain_text("wrong")
    output.get_by_role("slider").press("Home")
    expect(output.locator(".wb-caption .wb-right")).to_be_visible()
    output.get_by_role("button", name="First bad step").click()
    expect(output.locator(".wb-caption")).to_contain_text("Most values are positive")
    notebook.box_point(output, "− Relu")

    output.get_by_role("button", name="Passes…").click()
    output.locator('[data-pass="relu_is_identity"]').get_by_role("checkbox").uncheck()
    output.get_by_role("button", name="Run again").click()
    expect(output.get_by_role("button", name="First bad step")).to_be_hidden()
    assert notebook.value("len(stepper.trace.passes) - len(trace.passes)") == -1


def test_only_a_check_of_every_step_is_green(notebook):
    code = """
trace = wb.optimize(wb.zoo.image_classifier(size=16))
explorer = wb.explore(wb.compile(trace, target="portable").trace); explorer"""
    output = notebook.run(SETUP + code)
    verdicts = output.locator(".wb-stepper .wb-verdicts")
    notebook.run("wb.analysis.check_trace(trace);")
    expect(verdicts).to_contain_text("Reason: no check has been run")
    expect(verdicts.locator(".wb-right")).to_have_count(0)
    output.get_by_role("button", name="Check", exact=True).click()
    steps = notebook.value("len(explorer.trace.steps)")
    expect(verdicts.locator(".wb-right")).to_have_text(f"✓ {steps} right")


def test_the_users_place_is_kept_between_steps(notebook):
    code = "stepper = ui.Stepper(wb.optimize(stacked(16), [tanh_is_identity])); stepper"
    output = notebook.run(SETUP + code)
    output.get_by_label("Zoom to change").uncheck()
    notebook.click_box(output, "layer.12", clicks=2)
    notebook.click_box(output, "Softmax")
    place = camera(notebook.canvas(output))
    assert place["y"] > 500
    notebook.page.keyboard.press(".")
    notebook.page.keyboard.press(".")
    expect(output.locator(".wb-position")).to_have_text(re.compile("^3 of"))
    assert camera(notebook.canvas(output)) == place


def test_the_diff_of_two_graphs(notebook):
    code = "graph = stacked(6); wb.diff(graph, wb.optimize(graph, [tanh_is_identity]).graph)"
    output = notebook.run(SETUP + code)
    expect(output.locator(".wb-panel-heading").first).to_contain_text("6 removed")
    expect(output.locator(".jp-RenderedImage")).to_be_hidden()
    output.get_by_label("Next difference").click()
    notebook.box_point(output, "− Tanh")
    notebook.page.keyboard.press(".")
    expect(output.locator(".wb-bar")).to_contain_text("2 of")
