"""What a release has published keeps working. Additions pass, so a record is never rewritten."""

from pathlib import Path

import pytest
from google.protobuf import text_format
from tensorflow.core.framework import op_def_pb2

from tests.stress.fuzz.calls import OPS
from tests.support import interface

RECORDS = sorted((Path(__file__).parents[1] / "fixtures").glob("*/interface"))


def test_public_signatures_keep_working():
    recorded = [
        item for record in RECORDS for item in interface.recorded_signatures(record).items()
    ]
    breaks = {
        name: interface.signature_breaks(old, interface.signature_of(name))
        for name, old in recorded
    }
    assert "eb.DynamicTable.upsert" in breaks
    assert {name: found for name, found in breaks.items() if found} == {}


def test_saved_graphs_keep_working():
    present = interface.op_definitions()
    recorded = [op for record in RECORDS for op in interface.recorded_ops(record)]
    breaks = {op.name: interface.op_breaks(op, present.get(op.name)) for op in recorded}
    assert "EmbeddingBag" in breaks
    assert {name: found for name, found in breaks.items() if found} == {}


def test_every_op_is_fuzzed():
    assert OPS.keys() == interface.op_definitions().keys()


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("(a, b=1, d=0, *, c=2, e=3, **options)", False),
        ("(a=0, b=1, c=2, **others)", False),
        ("(a, d=0, b=1, *, c=2, **options)", True),
        ("(a, b=5, *, c=2, **options)", True),
        ("(a, b, *, c=2, **options)", True),
        ("(a, b=1, *, c=2, d, **options)", True),
        ("(a, b=1, **options)", True),
        ("(a, b=1, *, c=2)", True),
        (None, True),
    ],
)
def test_what_breaks_a_signature(new, breaks):
    assert bool(interface.signature_breaks("(a, b=1, *, c=2, **options)", new)) == breaks


OP = """
input_arg { name: "x" type_attr: "T" }
attr { name: "T" type: "type" allowed_values { list { type: DT_FLOAT type: DT_HALF } } }
attr { name: "n" type: "int" default_value { i: 3 } has_minimum: true minimum: 1 }
"""


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("type: DT_HALF", "type: DT_HALF type: DT_DOUBLE", False),
        ("input_arg", 'attr { name: "m" type: "int" default_value { i: 0 } } input_arg', False),
        ("input_arg", 'attr { name: "m" type: "int" } input_arg', True),
        ("input_arg", 'output_arg { name: "y" type: DT_BOOL } input_arg', True),
        ("type: DT_HALF", "", True),
        ("i: 3", "i: 4", True),
        ("minimum: 1", "minimum: 2", True),
        ('"n"', '"m"', True),
    ],
)
def test_what_breaks_an_op(old, new, breaks):
    versions = [text_format.Parse(text, op_def_pb2.OpDef()) for text in (OP, OP.replace(old, new))]
    assert bool(interface.op_breaks(*versions)) == breaks
