"""`workbench lab`: the copies of the tutorials, and the server that it starts."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

import workbench as wb
from workbench.cli import lab
from workbench.cli.main import main


def test_only_unedited_tutorials_follow_an_upgrade(tmp_path, monkeypatch):
    shipped, folder = tmp_path / "shipped", tmp_path / "mine"
    shipped.mkdir()
    monkeypatch.setattr(lab, "_tutorials", lambda: shipped)
    names = ["edited.ipynb", "kept.ipynb", "deleted.ipynb"]
    for name in names:
        (shipped / name).write_text("old")
    lab.copy_tutorials(folder)
    (folder / "edited.ipynb").write_text("my work")
    (folder / "deleted.ipynb").unlink()
    for name in names:
        (shipped / name).write_text("new")
    for _ in range(2):
        lab.copy_tutorials(folder)
        assert [(folder / name).read_text() for name in names] == ["my work", "new", "new"]


def test_a_notebook_that_we_did_not_write_is_left_alone(tmp_path):
    (tmp_path / lab.TOUR).write_text("my work")
    (tmp_path / lab.RECORD).write_text("{damaged")
    assert lab.copy_tutorials(tmp_path).read_text() == "my work"
    assert (tmp_path / "07_kernels.ipynb").exists()


def test_the_tour_runs_on_the_users_model(tmp_path, capsys):
    model = tmp_path / 'it\'s "odd".onnx'
    wb.save(wb.parse("rows: f32[n, 3]\ny = Softmax(Relu(rows))"), model)
    cells = json.loads(lab.copy_tutorials(tmp_path, model).read_text())["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert "rows: f32[n, 3]" in capsys.readouterr().out


def test_a_bad_model_is_reported_before_anything_starts(tmp_path, capsys):
    assert main(["lab", str(tmp_path / "absent.onnx"), "--dir", str(tmp_path / "new")]) == 1
    assert "absent.onnx does not exist" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def wait_for(port):
    """Jupyter prints its address just before it listens."""
    for _ in range(300):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)


def test_the_server_serves_the_tour_behind_its_token(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    private = {
        f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")
    }
    command = [sys.executable, "-m", "workbench", "lab", "--no-browser", f"--port={port}"]
    command += [
        "--ip=127.0.0.1",
        "--ServerApp.port_retries=0",
        "--LabApp.extension_manager=readonly",
    ]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    tour = f"http://127.0.0.1:{port}/api/contents/{lab.TOUR}"
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | private, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            addresses = (
                re.search(r"/lab/tree/01_tour.ipynb\?token=(\w{32,})", line)
                for line in server.stderr
            )
            token = next(filter(None, addresses))[1]
            wait_for(port)
            with fetch(f"{tour}?token={token}", timeout=60) as answer:
                assert json.load(answer)["type"] == "notebook"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(tour, timeout=60)
        finally:
            server.terminate()
