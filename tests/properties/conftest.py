import os

import pytest

from workbench.backends.opencl.driver import programs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """For saves, which here need not wait for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield tmp_path_factory.mktemp("saved")


@pytest.fixture(autouse=True, scope="module")
def no_stored_programs():
    """Programs that are built once would push the user's own out of the cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "has_src_build_cache", lambda device: True)
        yield
