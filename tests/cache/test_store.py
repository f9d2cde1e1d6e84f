"""The cache's files: damaged, foreign, too many, or impossible to write."""

import errno
import os
import stat
import sys

import pytest

import workbench as wb
from tests.cache.models import RESULT_KINDS, X, assert_right, model, reasons, saved, start, weights
from workbench.cache import store
from workbench.cli.main import main
from workbench.ir import InputError

posix = pytest.mark.skipif(sys.platform == "win32", reason="it tests POSIX rights")


def flipped(content, position):
    changed = bytearray(content)
    changed[position] ^= 1
    return changed


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-1],
    "longer": lambda content: content + b"\0",
    "a bit of the header": lambda content: flipped(content, 3),
    "a bit of the data": lambda content: flipped(content, len(content) // 2),
    "the last bit": lambda content: flipped(content, -1),
}


def entry(number, kind="plans"):
    return store.SealedFile(kind, bytes([number]) * 32)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_not_read(damage):
    file, memory = entry(1), memoryview(bytearray(1 << 20))
    file.write(content := bytes(range(256)) * 4096)
    assert file.read_into(memory) and file.read() == memory == content
    file.path.write_bytes(DAMAGE[damage](file.path.read_bytes()))
    assert file.read() == b"" and not file.read_into(memoryview(bytearray(file.stored_bytes())))


def test_a_damaged_entry_is_made_again(folder):
    saved()
    start()
    for kind in RESULT_KINDS:
        for file in (folder / kind).iterdir():
            file.write_bytes(DAMAGE["a bit of the data"](file.read_bytes()))
        _, outputs, found = start()
        assert_right(outputs)
        assert kind not in found
    assert start()[2] == set(RESULT_KINDS)


def test_an_entry_under_another_name_is_not_used():
    entry(1).write(b"one")
    entry(1).path.rename(entry(2).path)
    assert entry(2).read() == b""


@posix
def test_the_cache_is_private_whatever_the_umask(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    before = os.umask(0)
    try:
        start(saved())
    finally:
        os.umask(before)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
    assert modes == {0o600, 0o700}


@posix
@pytest.mark.parametrize("fault", ["open to others", "a link", "a pipe"])
def test_an_entry_that_another_user_could_have_made_is_not_read(fault, tmp_path):
    file = entry(1)
    file.write(b"code")
    assert file.read() == b"code"
    if fault == "open to others":
        file.path.chmod(0o660)
    elif fault == "a link":
        file.path.symlink_to(file.path.rename(tmp_path / "elsewhere"))
    else:
        file.path.unlink()
        os.mkfifo(file.path, 0o600)
    assert file.read() == b""


@posix
def test_another_users_folder_is_neither_read_nor_written(monkeypatch):
    entry(1).write(b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert entry(1).read() == b"" and not entry(2).write(b"mine")
    assert "not in use, as its folder belongs to another user" in repr(wb.cache.info())


@posix
def test_another_users_file_in_our_folder_is_not_read(monkeypatch):
    entry(1).write(b"code")
    fstat = os.fstat
    monkeypatch.setattr(os, "fstat", lambda fd: os.stat_result(
        [x + (n == stat.ST_UID) for n, x in enumerate(fstat(fd))]
    ))  # fmt: skip
    assert entry(1).read() == b""


def test_the_least_recently_used_go_first_and_measurements_last():
    wb.cache.configure(4 * 3500)  # a quarter is for all but weights
    tuning, packed = store.CacheFile("tuning", "a" * 20 + ".json"), entry(9, "weights")
    for age, file in enumerate([tuning, packed, entry(1), entry(2, "programs"), entry(3)]):
        assert file.write(bytes(100 if file is tuning else 1000))
        os.utime(file.path, (age, age))
    assert entry(1).read()
    entry(4).write(bytes(1000))
    kept = [file.path.exists() for file in (tuning, packed, entry(1), entry(2, "programs"))]
    assert kept == [True, True, True, False]


def test_many_models_stay_within_the_bound():
    wb.cache.configure("6M")
    for seed in range(3):
        assert_right(wb.compile(model(weights(seed)))(X), weights(seed))
        assert 3_000_000 < wb.cache.info().nbytes <= 6 << 20


def test_a_lower_bound_applies_at_the_next_write():
    entry(1, "weights").write(bytes(10_000))
    wb.cache.configure(8000)
    entry(2).write(b"plan")
    assert wb.cache.info().nbytes < 100


def test_weights_that_can_never_fit_are_not_stored():
    wb.cache.configure("3M")
    assert_right(start(saved())[1])
    assert not wb.cache.info().kinds["weights"].entries and "too small" in reasons("weights")


def test_a_write_that_fails_leaves_nothing(folder, monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    saved()
    monkeypatch.setattr(os, "replace", full)
    assert_right(start()[1])
    assert not [path for path in folder.rglob("*") if path.is_file()]
    assert "No space left" in reasons("weights")


def test_a_folder_that_cannot_be_made(folder):
    folder.parent.write_text("a file")
    assert_right(start(saved())[1])
    assert "its folder cannot be used" in wb.cache.info().unusable


def test_turned_off_it_is_neither_read_nor_written(folder):
    start(saved())
    files = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    wb.cache.configure(0)
    assert not start()[2] and not start(saved(path="other.onnx"))[2]
    assert files == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    wb.cache.configure(None)
    assert start()[2]


def test_clearing_deletes_only_our_entries(folder, capsys):
    entry(1).write(bytes(1000))
    entry(2, "weights").write(bytes(1000))
    (notes := folder / "plans" / "notes.txt").write_text("mine")
    assert main(["cache", "--clear", "weights"]) == 0
    assert "Freed 1.06 kB." in capsys.readouterr().out and entry(1).path.exists()
    assert wb.cache.clear() > 1000 and wb.cache.info().nbytes == 0 and notes.exists()
    with pytest.raises(InputError, match="weights"):
        wb.cache.clear("weight")


@pytest.mark.parametrize("size, nbytes", [(100, 100), ("1.5k", 1536), ("2 GiB", 2 << 30)])
def test_sizes(size, nbytes):
    wb.cache.configure(size)
    assert wb.cache.info().most_bytes == nbytes


@pytest.mark.parametrize("size", [-1, "off", "", True])
def test_bad_sizes(size):
    with pytest.raises(InputError, match="such as 500M"):
        wb.cache.configure(size)
