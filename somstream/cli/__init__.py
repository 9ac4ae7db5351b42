"""The `somstream` command: arguments in, text out."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from somstream.protocol.errors import Error
from somstream.protocol.release import RELEASE

# The help's sections, and for each command its module and the first sentence of its docstring. The sentence
# is repeated here so that `somstream --help` imports no command: pandas and Numba are slow to load.
_SECTIONS = {
    "Run": {
        "report": ("report", "Find a file's incidents and operating states, with no daemon."),
        "demo": ("demo", "Try it on a simulated pump, or on your own table."),
        "serve": ("serve", "Run the daemon."),
        "mqtt": ("mqtt", "Learn from an MQTT broker, and publish incidents and states to it."),
        "keygen": ("serve", "Make the daemon's key, and keys for its clients."),
    },
    "Learn and answer": {
        "create": ("catalog", "Make a model."),
        "feed": ("feed", "Teach a model the rows of a file, and publish a version."),
        "encode": ("answer", "Write each row's code, distance and novelty as CSV."),
        "classify": ("answer", "Write each row's label and confidence as CSV."),
        "evaluate": ("evaluate", "Measure a version's accuracy, alone or beside another."),
        "decode": ("decode", "Write the readings that codes stand for as CSV."),
    },
    "Look": {
        "incidents": ("incidents", "List when a machine was abnormal, how badly, and which sensor."),
        "states": ("states", "List a machine's operating states, and which it is in."),
        "models": ("catalog", "List the daemon's models."),
        "describe": ("catalog", "Show a model's options, progress and statistics."),
        "versions": ("catalog", "List a model's versions, oldest first."),
        "plot": ("plot", "Draw a model's U-matrix, hits, planes, mesh or filters."),
        "watch": ("catalog", "Print a daemon's events as JSON lines."),
    },
    "Control": {
        "publish": ("control", "Make a version of the live model, and print its name."),
        "pin": ("control", "Answer from one version while learning goes on."),
        "accept": ("control", "Say that an incident was normal."),
        "name-state": ("control", "Give an operating state a name."),
        "rollback": ("control", "Forget all that was learned after a version."),
        "relabel": ("control", "Rename a class, merge it into another, or retire it."),
        "configure": ("control", "Change options of a running model, or add features."),
        "prune": ("control", "Delete the versions older than BEFORE."),
        "drop": ("control", "Delete a model and all its versions."),
    },
    "Keep and move": {
        "export": ("transfer", "Write a model, or one codebook, to a file."),
        "import": ("transfer", "Make a model from a model file, or from a .cod codebook."),
        "backup": ("transfer", "Copy all of a running daemon's state to a file."),
        "migrate": ("serve", "Copy a stopped daemon's state to PostgreSQL, or back to a folder."),
        "snapshot": ("transfer", "Put every model's state on disk, so that the next start is quick."),
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, (module, _) in section.items()}
_COMPUTING_MODULES = (
    "demo",
    "serve",
    "plot",
    "report",
)  # The others leave matrices to the daemon.
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextmanager
def _quick_imports(computes: bool) -> Iterator[None]:
    # Keep the garbage collector from searching pandas' many objects, while they are made and at exit.
    gc.disable()
    # pandas loads pyarrow wherever it is installed, which adds half to its start-up time. Only a Parquet file
    # needs it, and that reader imports it itself. None in `sys.modules` makes an import fail.
    if hides_pyarrow := "pyarrow" not in sys.modules:
        sys.modules["pyarrow"] = None  # type: ignore[assignment]
    # As NumPy loads, OpenBLAS starts a thread for each core, and these spin for a while.
    if limits_threads := not computes and _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
    try:
        yield
    finally:
        if limits_threads:
            del os.environ[_BLAS_THREADS]
        if hides_pyarrow:
            del sys.modules["pyarrow"]
        gc.freeze()
        gc.enable()


def _masked(message: str) -> str:
    """A database's address that is given in the wrong place would be quoted with its password."""
    return re.sub(r"(postgres(?:ql)?:/+[^:/@\s]*:)\S*(?=@)|(password=)[^&\s]*", r"\1\2***", message)


class _LazyGroup(click.Group):
    """Imports a command only when it is run, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        with _quick_imports(computes=_MODULES[cmd_name] in _COMPUTING_MODULES):
            module = import_module(f"somstream.cli.{_MODULES[cmd_name]}")
        function = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = getattr(module, function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        room = formatter.width - width - 6  # as Click leaves for its own list
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(width), click.Command(name, help=summary).get_short_help_str(room))
                    for name, (_, summary) in commands.items()
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly, as `somstream ... | head` should.
        except click.UsageError as error:
            raise click.UsageError(_masked(error.format_message())) from None  # One line, with no synopsis.
        except Error as error:
            raise click.ClickException(_masked(error.message)) from None
        except OSError as error:
            named = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(_masked(named)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(RELEASE, prog_name="somstream")
def main() -> None:
    """Self-organizing maps, LVQ and ASSOM that learn from live streams."""
