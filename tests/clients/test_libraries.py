"""What the example programs leave out: batches, names, integer labels, limits and types."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def test_the_node_client(node_folder, daemon):
    subprocess.run(["node", HERE / "library.mjs", daemon.endpoint], check=True)


def test_the_node_client_and_its_example_fit_their_types(node_folder):
    subprocess.run(["node", "node_modules/typescript/bin/tsc"], cwd=node_folder, check=True)


def test_the_c_client(c_folder, daemon):
    source = HERE.parents[1] / "clients/c"
    subprocess.run(
        ["make", "-sC", source, f"BUILD={c_folder}", f"VPATH={HERE}", c_folder / "library"], check=True
    )
    subprocess.run([c_folder / "library", daemon.endpoint], check=True)
