import re
import threading
import time
from importlib import resources

import pytest

import workbench as wb
from workbench.ui.assets import linked_script
from workbench.ui.view import View


class Probe(View):
    script = "toolbar.js"
    versioned = frozenset({"fail"})

    def on_fail(self, message):
        raise wb.WorkbenchError(message)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def wait_until_idle(*views):
    def is_idle():
        with View.lock:  # the end of one job may start the next
            return not any(view.busy for view in views)

    wait_until(is_idle)


def send(view, action, version=None, **arguments):
    """A message as the browser sends it, by default about what the view shows now."""
    version = view.version if version is None else version
    view._handle_custom_msg({"action": action, "arguments": arguments, "version": version}, [])


def test_nothing_is_sent_until_the_widget_is_shown():
    view = Probe(busy="Working")
    assert view.comm is None
    assert view.model_id == view.comm.comm_id


def test_an_actions_error_shows_in_the_widget():
    view = Probe()
    view._handle_custom_msg({"action": "fail", "arguments": {"message": "no such node"}}, [])
    assert view.error == "no such node"


def test_long_work_reports_progress_and_can_be_stopped_and_started_again():
    view, reported = Probe(), threading.Event()

    def forever():
        view.report("Still going")
        reported.set()
        while True:
            time.sleep(0.01)

    view.start("Starting", forever)
    reported.wait()
    wait_until(lambda: view.busy == "Still going")
    view.on_stop()
    wait_until_idle(view)
    assert view.error == "Stopped."
    view.start("Dividing", lambda: 1 / 0)
    wait_until_idle(view)
    assert view.error == "ZeroDivisionError: division by zero"


@pytest.mark.parametrize(
    "file",
    sorted(resources.files("workbench.ui").joinpath("static").iterdir()),
    ids=lambda file: file.name,
)
def test_static_files_fetch_nothing_and_link(file):
    text = file.read_text(encoding="utf-8").replace("http://www.w3.org/2000/svg", "")
    assert not re.search(r"https?://|@import|\bfetch\(", text)
    if "export default view" in text:
        assert "export function view" in linked_script(file.name)


def test_a_second_job_is_refused_aloud_until_the_first_ends():
    view, finish, done = Probe(), threading.Event(), []
    view.start("First", finish.wait)
    view.start("Second", lambda: done.append(2))
    assert view.busy == "First" and "Stop" in view.error
    finish.set()
    wait_until_idle(view)
    assert (view.error, done) == ("", [])


def test_an_action_on_an_older_version_is_dropped():
    view = Probe(version=2)
    send(view, "fail", version=1, message="no such node")
    assert view.error == ""


def test_progress_is_sent_at_a_rate_that_the_server_passes_on():
    view, shown = Probe(), []
    view.observe(lambda change: shown.append(change.new), "busy")
    began = time.monotonic()
    view.start("Checking", lambda: [view.report(f"Step {step}") for step in range(50_000)])
    wait_until_idle(view)
    assert len(shown) <= 3 + 10 * (time.monotonic() - began)
