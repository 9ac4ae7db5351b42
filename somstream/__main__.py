"""`python -m somstream`."""

from somstream.cli import main

main(prog_name="somstream")
