"""Damaged text, .wbg files and ONNX models give a graph or a WorkbenchError, within the caps.

nGraph's JSON, CPIO and the bytes of ONNX files are damaged in the tests of their own readers.
"""

import contextlib
import copy
import math
import random
import re
import struct
import zlib
from collections import Counter
from collections.abc import MutableSequence

import pytest
from google.protobuf.message import Message

import workbench as wb
from tests.onnx.drawers import DRAWERS
from tests.onnx.forms import VARIANTS, draw_form
from tests.onnx.sequence_models import SEQUENCES, sequence_model
from tests.properties.cases import random_case
from tests.robustness.capped import renew_time_cap
from workbench.formats.onnx import to_model
from workbench.formats.onnx.registry import READERS
from workbench.ir import Constant, DType, Op, verify

_TOKEN = re.compile(rb'"[^"]*"|-?[\w.]+|\W')
_NUMBERS = (0, 1, -1, 2, 3, 7, 33, -99, 10**6, 10**9, 2**63, 10**30, 0.5, "1e999", "[]", "[[1]]")
_TEXT_WORDS = ("None", "True", "nan", "''", "'x'", "b'x'", "...", "1j", "n", "f32[2]", "Exp()")
_JSON_WORDS = ("null", "true", "NaN", '""', '"x"', "{}", '{"dtype":"f32"}', '{"float":"nan"}')
_INTEGERS = (*range(-2, 30), 0, 0, 0, -1, -1, -99, 10**6, 2**31 - 1, 2**40, 2**63 - 1, -(2**63))
_FLOATS = (0, -1, 0.5, 1e30, math.inf, math.nan)
_ROUNDS_A_GRAPH = 50


def mutated(content, chance, words, names):
    """Mostly like for like, so that the damage gets past the syntax."""
    tokens = _TOKEN.findall(content)
    places = [at for at, token in enumerate(tokens) if re.search(rb"\w", token)]
    for at in chance.choices(places, k=chance.choice((1, 1, 2, 3))):
        kind = chance.random()
        if kind < 0.1:
            tokens[chance.randrange(len(tokens))] = chance.choice((b"", chance.randbytes(1)))
        elif kind < 0.3:
            tokens[at] = tokens[chance.choice(places)]
        else:
            alike = next((group for group in names if tokens[at] in group), None)
            tokens[at] = chance.choice(alike or [str(w).encode() for w in (*_NUMBERS, *words)])
    return b"".join(tokens)


def known_names(form):
    groups = (Op.registry, DType.__members__)
    return [[form.format(name).encode() for name in sorted(group)] for group in groups]


def text_readings(graph, chance, folder):
    arrays = {n.name: n.op.tensor.array for n in graph.order if isinstance(n.op, Constant)}
    text, names = wb.to_text(graph, types=False).encode(), known_names("{}")
    while True:
        damaged = mutated(text, chance, _TEXT_WORDS, names).decode("latin-1")
        yield damaged, lambda damaged=damaged: wb.parse(damaged, **arrays)


def wbg_readings(graph, chance, folder):
    wb.save(chance.choice((graph, graph, wb.optimize(graph))), path := folder / "damaged.wbg")
    whole, names = path.read_bytes(), known_names('"{}"')
    size, data_size = struct.unpack_from("<QQ", whole, 16)
    data_start = 32 + size + -(32 + size) % 64
    data, checksums = whole[data_start:][:data_size], whole[data_start + data_size + 8 :]
    while True:
        if chance.random() < 0.1:
            header, content = b"raw bytes", bytearray(whole)
            content[chance.randrange(chance.choice((32, len(whole))))] = chance.randrange(256)
            content = content[: chance.choice((None, chance.randrange(len(whole))))]
        else:  # with checksums that fit
            header = mutated(whole[32 : 32 + size], chance, _JSON_WORDS, names)
            content = whole[:12] + struct.pack("<IQQ", zlib.crc32(header), len(header), data_size)
            content += header + bytes(-(32 + len(header)) % 64) + data
            table_checksum = zlib.crc32(checksums, zlib.crc32(header))
            content += struct.pack("<II", len(checksums) // 12, table_checksum) + checksums
        path.write_bytes(content)
        yield header, lambda: wb.load(path)


def onnx_readings(graph, chance, folder):
    """The models are this graph's, single nodes of any op, and loops over sequences."""
    models = [sequence_model(chance.choice(list(SEQUENCES.values())))]
    with contextlib.suppress(wb.WorkbenchError):
        models.append(to_model(graph))
    for op_type in chance.sample(list(DRAWERS), 4):
        models.append(draw_form(op_type, chance.random()).model(chance.choice(VARIANTS))[0])

    def read(model):
        graph = wb.load(model)
        to_model(graph)
        return graph

    while True:
        model = copy.deepcopy(chance.choice(models))
        for _ in range(chance.choice((1, 1, 2, 3))):
            damage_message(model, chance)
        yield model, lambda model=model: read(model)


def fields_in(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from fields_in(inner)


def damage_message(model, chance):
    """Clear a field, repeat or drop an entry, or change a value for another of its type."""
    places = list(fields_in(model))
    message, field = chance.choice(places)
    value = getattr(message, field.name)
    is_list = isinstance(value, MutableSequence)

    def other(old):
        if field.name == "op_type":
            return chance.choice(sorted(READERS))[1]
        if isinstance(old, bytes):
            return bytes(chance.choice((0, 0, 1, 128, 255)) for _ in old)
        if isinstance(old, str):
            names = [getattr(m, f.name) for m, f in places if f.name == "name"]
            return chance.choice(["", *names])
        return type(old)(chance.choice(_FLOATS if isinstance(old, float) else _INTEGERS))

    with contextlib.suppress(ValueError):  # the field cannot hold that number
        if chance.random() < 0.1 or isinstance(value, Message):
            message.ClearField(field.name)
        elif not is_list:
            setattr(message, field.name, other(value))
        elif chance.random() < 0.3:
            value.append(chance.choice(value))
        elif field.message_type or chance.random() < 0.3:
            del value[chance.randrange(len(value))]
        else:
            value[chance.randrange(len(value))] = other(value[0])


def fuzz(readings, seeds, folder):
    outcomes = Counter()
    for seed in seeds:
        renew_time_cap()
        attempts = readings(random_case(seed).graph, random.Random(seed), folder)
        for _ in range(_ROUNDS_A_GRAPH):
            damaged, read = next(attempts)
            try:
                graph = read()
                verify(graph)
                assert wb.to_text(graph)
                outcomes["read"] += 1
            except wb.WorkbenchError:
                outcomes["refused"] += 1
            except Exception as error:
                raise AssertionError(f"seed {seed}: {damaged!r}") from error
    return outcomes


@pytest.mark.parametrize("graphs", [12, pytest.param(400, marks=pytest.mark.long)])
@pytest.mark.parametrize("readings", [text_readings, wbg_readings, onnx_readings])
def test_damage_gives_a_graph_or_our_error(readings, graphs, capped, tmp_path):
    outcomes = capped(fuzz, readings, range(graphs), tmp_path)
    print(dict(outcomes))
    assert outcomes["read"] and outcomes["refused"]
