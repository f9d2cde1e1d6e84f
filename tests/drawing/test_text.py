import pytest
from PIL import ImageFont

from workbench.common.wording import amount, duration
from workbench.drawing.describe import shape_text
from workbench.drawing.text import shorten, text_width
from workbench.ir import TensorType, dims


@pytest.mark.parametrize("bold", [False, True])
def test_widths_match_a_real_font(bold):
    try:
        font = ImageFont.truetype(f"LiberationSans-{'Bold' if bold else 'Regular'}.ttf", 100)
    except OSError:
        pytest.skip("Liberation Sans is not installed")
    for letter in [*map(chr, range(32, 127)), *"×…−·µ"]:
        assert text_width(letter, 100, bold) == pytest.approx(font.getlength(letter), abs=6)


def test_shortening_keeps_both_ends():
    short = shorten("start" + "x" * 10_000 + "end", 100, 10)
    assert short.startswith("start") and short.endswith("end") and "…" in short
    assert 90 < text_width(short, 10) <= 100
    assert shorten("fits", 100, 10) == "fits"


def test_amounts_and_durations_have_three_figures():
    assert [amount(n) for n in (0, 999, 1000, 999_999, 23_456_789)] == [
        "0",
        "999",
        "1 k",
        "1 M",
        "23.5 M",
    ]
    assert [duration(s) for s in (1.234e-5, 0.0009999, 0.25, 3)] == [
        "12.3 µs",
        "1 ms",
        "250 ms",
        "3.00 s",
    ]


def test_shapes_on_edges():
    batch = dims.symbol("batch_size")
    assert shape_text(TensorType.of("f32", (batch, 2 * batch + 1, 3))) == "batch×(2*batch+1)×3"
    assert shape_text(TensorType.of("u8", (4, None))) == "u8[4×?]"
    assert shape_text(TensorType.of("f32", ())) == "scalar"
    assert shape_text(TensorType.of("f32", None)) == ""
    assert (
        shape_text(TensorType.of("i64", (3,)).with_content((batch, None, 8))) == "= [batch, ?, 8]"
    )
