"""The `somstream` command: arguments in, text out."""

from importlib import import_module
from typing import Any

import click

from somstream.protocol.errors import Error
from somstream.protocol.release import RELEASE

# Each section of the help, with the module that holds each of its commands.
_SECTIONS = {
    "Run": {"demo": "demo", "serve": "serve", "keygen": "serve"},
    "Learn and answer": {
        "create": "catalog",
        "feed": "feed",
        "encode": "answer",
        "classify": "answer",
        "decode": "decode",
    },
    "Look": {
        "models": "catalog",
        "describe": "catalog",
        "versions": "catalog",
        "plot": "plot",
        "watch": "watch",
    },
    "Control": dict.fromkeys(
        ("publish", "pin", "rollback", "relabel", "configure", "prune", "drop"), "control"
    ),
    "Keep and move": dict.fromkeys(("export", "import", "backup", "snapshot"), "transfer"),
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _LazyGroup(click.Group):
    """Imports a command only when it is used, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"somstream.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, "import_" if cmd_name == "import" else cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(width), command.get_short_help_str(formatter.width - width - 6))
                    for name in names
                    if (command := self.get_command(ctx, name))
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly, as `somstream ... | head` should.
        except click.UsageError as error:
            raise click.UsageError(error.format_message()) from None  # One line, without the synopsis.
        except Error as error:
            raise click.ClickException(error.message) from None
        except OSError as error:
            named = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(named) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(RELEASE, prog_name="somstream")
def main() -> None:
    """Self-organizing maps, LVQ and ASSOM that learn from live streams."""
