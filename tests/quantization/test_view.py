"""The widget's state. tests/browser has it under real clicks."""

import json

import pytest

from tests.quantization.models import encoder, quantize, sentences
from workbench.ir import InputError
from workbench.ui import QuantizationView


def test_a_toggle_keeps_a_layer_and_a_second_one_goes_back():
    trace = quantize(encoder(), "int4", sentences(6))
    view = QuantizationView(trace)
    view.toggle(1)
    assert view.precisions == ["int4", "f32", "int4", "int4"]
    assert trace.edited is view.trace
    assert view.trace.error == trace.keep("up_product").error < trace.error
    assert len(view.picture["spots"]) == 4  # two models, in two charts
    assert view.still().startswith(b"\x89PNG")
    view.toggle(1)
    assert (view.trace.error, view.trace.nbytes) == (trace.error, trace.nbytes)


def test_without_samples_it_claims_no_error():
    view = QuantizationView(quantize(encoder(), "f16"))
    assert (view.headline[0]["value"], view.picture, view.still()) == ("not measured", {}, None)
    assert {row["sensitivity"] for row in json.loads(json.dumps(view.layers))} == {None}
    with pytest.raises(InputError, match="what `quantize` returns"):
        QuantizationView(encoder())
