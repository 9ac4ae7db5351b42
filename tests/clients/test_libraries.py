"""What the example programs leave out: batches, names, integer labels, limits and types."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.client.peers import Ledger, Peer

HERE = Path(__file__).parent


def test_the_node_client(node_folder, daemon):
    subprocess.run(["node", HERE / "library.mjs", daemon.endpoint], check=True)


def test_the_node_client_and_its_example_fit_their_types(node_folder):
    subprocess.run(["node", "node_modules/typescript/bin/tsc"], cwd=node_folder, check=True)


@pytest.mark.parametrize(("host", "address"), [("six", "[::1]"), ("both", "[::1]"), ("both", "127.0.0.1")])
def test_the_python_client_reaches_a_name_by_either_kind_of_address(preload, host, address):
    with closing(Peer(Ledger(), f"tcp://{address}:*")) as peer:
        endpoint = f"{host}.test:{peer.endpoint.rpartition(':')[2]}"
        program = f"import somstream; somstream.Client({endpoint!r}).model('m').learn([1.0])"
        subprocess.run([sys.executable, "-c", program], env={**os.environ, "LD_PRELOAD": preload}, check=True)


def test_the_c_client(c_folder, daemon):
    source = HERE.parents[1] / "clients/c"
    subprocess.run(
        ["make", "-sC", source, f"BUILD={c_folder}", f"VPATH={HERE}", c_folder / "library"], check=True
    )
    subprocess.run([c_folder / "library", daemon.endpoint], check=True)
