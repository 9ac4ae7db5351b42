"""The table of ops, and all that follows from it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import somstream
from somstream.daemon.handlers import HANDLERS
from somstream.protocol import ops

PACKAGE = Path(somstream.__file__).parent
ROWS = re.findall(
    r"^\| `(\w+)` \|(.*)\|.*\| (read|write|admin).*\|$",
    (PACKAGE.parent / "docs/protocol.md").read_text(),
    re.M,
)
DOCUMENTED = {name: (fields, role) for name, fields, role in ROWS}


def test_the_handlers_and_the_protocol_page_have_exactly_the_tables_ops():
    assert HANDLERS.keys() == ops.OP_OF.keys()
    assert DOCUMENTED.keys() == ops.OPS.keys()


@pytest.mark.parametrize("op", ops.OPS.values(), ids=ops.OPS)
def test_the_protocol_page_gives_an_ops_role_and_fields(op):
    fields, role = DOCUMENTED[op.name]
    described_once = {"id", "packed", "model", "token", "episodes", "features", "ordered", "levels"}
    assert role == str(op.role)
    assert {
        name for name in op.request.__struct_encode_fields__ if f"`{name}`" not in fields
    } <= described_once


NEW_REQUEST = '''
class Tally(ModelRequest):
    """How many samples the model has learned, in multiples of `unit`."""

    unit: int = 1


'''
NEW_HANDLER = """

@handles(ops.Tally)
def tally(durable, request):
    return durable.model.seen // request.unit
"""
PROGRAM = """
import asyncio, inspect, somstream

model = somstream.Client().create("m")
model.learn([[1.0]] * 20)
print(model.tally(), asyncio.run(somstream.AsyncClient().model("m").tally(unit=10)))
print(inspect.signature(model.tally), model.tally.__doc__)
"""


def test_a_new_op_takes_only_a_row_and_a_handler(start_daemon, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "somstream")
    table = (copy / "protocol/ops.py").read_text().replace("class Role(", f"{NEW_REQUEST}class Role(")
    row = 'Op(Tally, Role.READ, int, "samples", read_only=True)'
    (copy / "protocol/ops.py").write_text(table.replace("Op(Ping,", f"{row}, Op(Ping,"))
    with (copy / "daemon/handlers/models.py").open("a") as handlers:
        handlers.write(NEW_HANDLER)
    environment = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
    environment["SOMSTREAM_CONNECT"] = start_daemon(env=environment).endpoint
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], env=os.environ | environment, text=True
    )
    assert printed.splitlines() == [
        "20 2",
        "(unit: int = 1) -> int How many samples the model has learned, in multiples of `unit`.",
    ]
