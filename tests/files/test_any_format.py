"""What holds for loading and saving, whatever the format."""

import errno
import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import workbench as wb

ENDINGS = [".onnx", ".json", ".wbg"]
GRAPH = wb.parse("x: f32[2]\ny = Add(x, f32([1, 2]))")


def zipped(member):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(member, b"")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (zipped("archive/data.pkl"), "PyTorch checkpoint"),
        (pickle.dumps({"weight": 1}, protocol=2), "PyTorch checkpoint"),
        (zipped("model.onnx"), "zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip archive"),
        (b"\x02\0\0\0\0\0\0\0" + b'{"a":1}', "safetensors"),
        (b"just some words", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(content, message, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=f"model.onnx.*{message}"):
        wb.load(tmp_path / "model.onnx")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="absent.onnx does not exist"):
        wb.load(tmp_path / "absent.onnx")
    with pytest.raises(wb.WorkbenchError, match="is a folder"):
        wb.load(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="must be .onnx, .json or .wbg"):
        wb.save(GRAPH, tmp_path / "model.txt")


@pytest.mark.parametrize("ending", ENDINGS)
def test_ordinary_paths_work(ending, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = f"~/mon modèle{ending.upper()}"
    wb.save(GRAPH, path)
    np.testing.assert_array_equal(wb.compile(wb.load(path), "interpreter")([1, 1])[0], [2, 3])


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_name_taken_from_an_undecodable_file_name_is_escaped(ending, tmp_path):
    name = b"caf\xe9".decode(errors="surrogateescape")
    x = wb.parameter(name, "f32", (2,))
    wb.save(wb.Graph([x], [-x], name), tmp_path / f"model{ending}")
    loaded = wb.load(tmp_path / f"model{ending}")
    assert (loaded.name, *loaded.input_names) == (r"caf\udce9",) * 2


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(ending, fault, tmp_path, monkeypatch):
    def fail(descriptor):
        raise fault

    path = tmp_path / f"model{ending}"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(wb.WorkbenchError if isinstance(fault, OSError) else KeyboardInterrupt):
        wb.save(GRAPH, path)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
