import pytest

from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.cache import installation, results, store
from workbench.ir import Op

THRESHOLDS = {name: getattr(results, name) for name in ("LEAST_NODES", "LEAST_WEIGHT_BYTES")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache with the real thresholds, and nothing that other tests have registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("WORKBENCH_CACHE_SIZE", "")
    monkeypatch.setattr(installation, "_reasons_to_stop", [])
    for name, value in THRESHOLDS.items():
        monkeypatch.setattr(results, name, value)
    for named in CANDIDATES.values():
        for name in [name for name, x in named.items() if "workbench." not in x.lower.__module__]:
            monkeypatch.delitem(named, name)
    monkeypatch.setattr(Op, "user_registry", {})
    store.activity.clear()
    yield tmp_path / "cache" / "graph-workbench"
    for name, kind in Op.user_registry.items():
        if Op.registry.get(name) is kind:
            del Op.registry[name]
