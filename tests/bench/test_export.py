import csv
import itertools
import json

import pytest

import workbench as wb
from tests.bench.profiles import profile_with_names, small_profile
from tests.support import DATA


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_has_a_line_for_each_counter(tmp_path):
    wb.save(small_profile(), tmp_path / "profile.csv")
    lines = read_csv(tmp_path / "profile.csv")
    assert [line["origins"] for line in lines] == ["product", "positive", "again"]
    assert [float(line["median_seconds"]) for line in lines] == [5e-3, 1e-3, 3e-3]
    assert float(lines[0]["spread_seconds"]) == pytest.approx(7.5e-3 - 3.75e-3)
    assert (lines[0]["op"], lines[0]["flops"], lines[0]["bytes"]) == ("MatMul", "128", "192")


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    wb.save(profile_with_names('=HYPERLINK("x")', 'a,"b"\nc', "@sum", "名"), tmp_path / "p.csv")
    names = [line["name"] for line in read_csv(tmp_path / "p.csv")]
    assert names == ['\'=HYPERLINK("x")', 'a,"b"\nc', "'@sum", "名"]


def test_json_is_still_version_1(tmp_path):
    profile = small_profile()
    profile.compile_seconds = 0.25
    wb.save(profile, tmp_path / "profile.json")
    record = json.loads((tmp_path / "profile.json").read_text())
    assert record["parts"]["kernel"]["median"] == pytest.approx(9e-3)
    assert record["parts"]["unexplained"]["median"] == pytest.approx(1e-3)
    assert record == json.loads((DATA / "bench" / "profile_v1.json").read_text())


@pytest.mark.parametrize("name", ["run.trace.json", "trace.json"])
def test_the_trace_has_spans_in_microseconds_that_never_overlap(name, tmp_path):
    wb.save(small_profile(), tmp_path / name)
    events = json.loads((tmp_path / name).read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert [(e["ph"], e["ts"], e["dur"]) for e in kernels[:2]] == [
        ("X", 0, 5000),
        ("X", 5000, 1000),
    ]
    assert len(kernels) == 9 and kernels[1]["args"]["origins"] == ["positive"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(kernels))
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert tracks[kernels[0]["tid"]] == "kernel on NumPy on the host"


def test_another_ending_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=".csv, .json or .trace.json"):
        wb.save(small_profile(), tmp_path / "profile.xlsx")


def test_a_trace_spells_names_as_perfetto_reads_them(tmp_path):
    x = wb.parameter("x", "f32", (2,))
    graph = wb.Graph([x], [wb.ops.exp(x, name="größe\n\\")])
    wb.save(wb.compile(graph, "interpreter").profile([1, 2]), path := tmp_path / "trace.json")
    assert '"name": "größe\ufffd\\\\ "' in path.read_text(encoding="utf-8")
