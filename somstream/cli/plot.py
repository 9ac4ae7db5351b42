"""The plot command."""

from importlib.util import find_spec
from pathlib import Path

import click

from somstream.cli.options import model_command
from somstream.cli.printing import tell
from somstream.client import Client
from somstream.formats.atomic import written_atomically
from somstream.protocol.batch import Batch
from somstream.protocol.codebook import Codebook

_VIEWS = ("overview", "u-matrix", "hits", "labels", "planes", "mesh", "filters", "error", "novelty")
_VIEWS_WITHOUT_DATA = ("labels", "planes", "filters")
_FORMATS = (".png", ".svg")
_DPI = 120
_MAX_VALUES = 2**24  # that are read from --data


@model_command
@click.option("--view", type=click.Choice(_VIEWS), default="overview", show_default=True)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png or .svg file.  [default: MODEL.png]",
)
@click.option("--version", metavar="V", help="The version to draw.  [default: the pinned one, or the latest]")
@click.option("--data", metavar="FILE", help="Samples to show on the model, read as by `somstream encode`.")
@click.option("--feature", "features", metavar="NAME", multiple=True, help="For planes: draw only this one.")
def plot(
    client: Client,
    model: str,
    view: str,
    output: Path | None,
    version: str | None,
    data: str | None,
    features: tuple[str, ...],
) -> None:
    """Draw a model's U-matrix, hits, planes, mesh or filters."""
    output = output or Path(f"{model}.png")
    if output.suffix.lower() not in _FORMATS:
        raise click.UsageError("--output must end in .png or .svg")
    if features and view != "planes":
        raise click.UsageError("--feature is for --view planes")
    if data is None and view in ("error", "novelty"):
        raise click.UsageError(f"--view {view} needs --data")
    if data is not None and view in _VIEWS_WITHOUT_DATA:
        raise click.UsageError(f"--view {view} shows the model alone; leave out --data")
    if find_spec("matplotlib") is None:
        raise click.ClickException("plots need Matplotlib: pip install 'somstream[plots]'")
    codebook = client.model(model).codebook(version)

    import matplotlib

    matplotlib.use("agg")
    from somstream import plots

    draw = getattr(plots, view.replace("-", "_"))
    if features:
        figure = draw(codebook, [_feature(codebook, name) for name in features])
    else:
        figure = draw(codebook) if data is None else draw(codebook, _read(client, model, codebook, data))
    with written_atomically(output) as file:
        figure.savefig(file, format=output.suffix.lower()[1:], dpi=_DPI, bbox_inches="tight")
    tell(f"Wrote {output}, of version {codebook.version}.")


def _feature(codebook: Codebook, name: str) -> str | int:
    return int(name) if codebook.features is None and name.isdecimal() else name


def _read(client: Client, model: str, codebook: Codebook, path: str) -> Batch:
    # Imported here, so that only --data pays for pandas.
    from somstream.cli.router import Router
    from somstream.files.tables.rows import FileRows
    from somstream.files.tables.source import ReadOptions
    from somstream.files.tables.table import Table
    from somstream.files.text import Input
    from somstream.models import Encoder

    parts: list[FileRows] = []
    with Input(path) as file:
        for batches in Router(client, model, Table(file, ReadOptions(), tell), timed=True).batches():
            if sum(part.batch.samples.values.size for part in parts) >= _MAX_VALUES:
                tell(f"Showing the first {sum(map(len, parts)):,} rows only.")
                break
            parts += batches.values()
    rows = FileRows.join(parts)
    return Batch(Encoder(codebook).read(**rows.arguments), times=rows.batch.times)
