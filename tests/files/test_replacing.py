"""Saving over a model: all or nothing, with no harm to its neighbours or its permissions."""

import contextlib
import errno
import itertools
import os
import shutil
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.onnx.models import oracle
from tests.support import interpret
from workbench.common.files import atomic_write
from workbench.formats import onnx_file
from workbench.formats.onnx import writer
from workbench.ir import FormatError

PAIR = ["m.onnx", "m.onnx.data"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_SINGLE_FILE", 1000)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.chdir(tmp_path)
    mask = os.umask(0o022)
    yield
    os.umask(mask)


def model(number):
    """It gives `number` from its weights, and again from the model's own file."""
    x = wb.parameter("x", "f32", (1024,))
    return wb.Graph([x], [x * np.full(1024, number, np.float32), x * float(number)])


def number_in(path):
    [number] = np.unique(oracle(path, [np.ones(1024, np.float32)]))
    return number


def listing(path="."):
    return sorted(os.listdir(path))


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@contextlib.contextmanager
def after_each_change(action):
    """Call `action` whenever an entry of a folder is made or removed, or a file is complete."""

    def watched(function):
        def call(*arguments, **options):
            function(*arguments, **options)
            action()

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "link", "symlink", "unlink", "fsync"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


def test_saving_again_keeps_the_names_and_leaves_nothing_behind():
    for number in (1, 2, 3):
        wb.save(model(number), "m.onnx")
        assert (listing(), number_in("m.onnx")) == (PAIR, number)
        onnx.checker.check_model("m.onnx")


@pytest.mark.parametrize("path", ["m.onnx", "links/latest.onnx"])
def test_a_crash_at_any_point_would_leave_a_whole_model(path):
    wb.save(model(1), "m.onnx")
    os.mkdir("links")
    os.symlink("../m.onnx", "links/latest.onnx")
    wb.save(model(1), path)
    seen = []
    with after_each_change(lambda: seen.extend([number_in(path), number_in("m.onnx")])):
        wb.save(model(2), path)
    assert [number for number, _ in itertools.groupby(seen)] == [1, 2]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "The disk is full")])
def test_a_failure_at_any_point_leaves_a_whole_model_and_no_litter(error):
    outcomes = []
    for point in range(16):
        wb.save(model(1), "m.onnx")

        def fail(steps=itertools.count(), point=point):  # noqa: B008
            if next(steps) == point:
                raise error

        with after_each_change(fail), contextlib.suppress(KeyboardInterrupt, FormatError):
            wb.save(model(2), "m.onnx")
        outcomes.append(number_in("m.onnx"))
        assert len(listing()) == 2
    assert (outcomes[0], outcomes[-1], listing()) == (1, 2, PAIR)


def as_text(source, target):
    onnx.save(onnx.load(source, load_external_data=False), target, "textproto")


@pytest.mark.parametrize("backup", ["old.onnx", "m.onnx.bak"])
@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
def test_a_backup_keeps_its_weights(keep, backup):
    wb.save(model(1), "m.onnx")
    keep("m.onnx", backup)
    for number in (2, 3):
        wb.save(model(number), "m.onnx")
        assert (number_in(backup), number_in("m.onnx"), len(listing())) == (1, number, 4)


def test_weights_stay_for_a_model_in_text_and_for_a_link():
    for keep, source in ((as_text, "m.onnx"), (os.symlink, "m.onnx.data")):
        wb.save(model(1), "m.onnx")
        keep(source, "other.textproto")
        wb.save(model(2), "m.onnx")
        assert (np.fromfile("m.onnx.data", np.float32) == 1).all()
        for name in listing():
            os.remove(name)


def test_a_file_that_only_has_the_name_is_left_alone():
    with open("m.onnx.data", "w") as file:
        file.write("notes")
    wb.save(model(1), "m.onnx")
    wb.save(model(2), "m.onnx")
    assert (os.path.getsize("m.onnx.data"), number_in("m.onnx")) == (5, 2)


def test_a_model_whose_weights_are_missing_does_not_get_ours():
    wb.save(model(1), "m.onnx")
    os.rename("m.onnx", "old.onnx")
    os.remove("m.onnx.data")
    wb.save(model(2), "m.onnx")
    with pytest.raises(FormatError, match="missing"):
        wb.load("old.onnx")


def test_a_file_system_without_hard_links(monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for number in (1, 2, 3):
        wb.save(model(number), "m.onnx")
        assert (number_in("m.onnx"), len(listing())) == (number, 2)


def test_saves_at_the_same_time_do_not_mix():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(wb.save, [model(number) for number in range(12)], ["m.onnx"] * 12))
    assert number_in("m.onnx") in range(12)
    assert listing() == PAIR


@pytest.mark.parametrize("saves", [1, 9])
def test_a_save_in_the_middle_of_a_load_does_not_mix(saves, monkeypatch):
    wb.save(model(0), "m.onnx")
    numbers, open_weights = list(range(saves, 0, -1)), onnx_file.DataFile

    def save_first(path, *arguments):
        if numbers and path.name != "m.onnx":
            wb.save(model(numbers.pop()), "m.onnx")
        return open_weights(path, *arguments)

    monkeypatch.setattr(onnx_file, "DataFile", save_first)
    if saves == 1:
        assert np.unique(interpret(wb.load("m.onnx"), [np.ones(1024, np.float32)])) == [1]
    else:
        with pytest.raises(FormatError, match="keeps changing"):
            wb.load("m.onnx")


@pytest.mark.parametrize("link", ["latest.onnx", "links/m.onnx"])
def test_a_link_stays_and_both_paths_open_the_new_model(link):
    os.mkdir("links")
    wb.save(model(1), "m.onnx")
    os.symlink(os.path.abspath("m.onnx"), link)
    for number in (2, 3):
        wb.save(model(number), link)
        assert os.path.islink(link)
        assert number_in(link) == number_in("m.onnx") == number
        assert wb.compile(wb.load(link), "interpreter")(np.ones(1024, "f4"))[0][0] == number
    assert listing("links") == (PAIR if "/" in link else [])


@pytest.mark.parametrize("private", PAIR)
def test_private_weights_are_never_open_to_others(private):
    wb.save(model(1), "m.onnx")
    assert list(map(mode_of, PAIR)) == [0o644, 0o644]
    os.chmod(private, 0o600)
    old, modes = os.stat("m.onnx.data").st_ino, set()

    def look():
        found = (name for name in listing() if ".data" in name and os.stat(name).st_ino != old)
        modes.update(map(mode_of, found))

    with after_each_change(look):
        wb.save(model(2), "m.onnx")
    assert modes == {mode_of(private), mode_of("m.onnx.data")} == {0o600}


@pytest.mark.parametrize("name", ["m.onnx", "m.wbg", "m.json"])
def test_the_owner_the_group_and_the_mode_stay(name):
    wb.save(model(1), name)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), (os.getgroups() or [-1])[-1])
    for each in listing():
        os.chown(each, *owner)
        os.chmod(each, 0o640)
    before = os.stat(name)
    wb.save(model(2), name)
    for after in map(os.stat, listing()):
        assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
        assert after.st_mode == before.st_mode


def acl_for(user):
    """Linux's form of an ACL that lets one more user read."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_an_acl_stays_and_the_folder_adds_none():
    access = "system.posix_acl_access"
    wb.save(model(1), "m.onnx")
    wb.save(model(1), "plain.wbg")
    try:
        os.setxattr(".", "system.posix_acl_default", acl_for(999))
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX ACLs")
    for name in PAIR:
        os.setxattr(name, access, acl_for(1234))
    wb.save(model(2), "m.onnx")
    wb.save(model(2), "plain.wbg")
    assert [os.getxattr(name, access) for name in PAIR] == [acl_for(1234)] * 2
    assert access not in os.listxattr("plain.wbg")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with atomic_write(pipe) as file:
        file.write(b"report")
    reader.join(60)
    assert (received, pipe.is_fifo()) == ([b"report"], True)
