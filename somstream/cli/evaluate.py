"""The evaluate command: how well a version classifies, alone or beside another."""

import click

from somstream.cli.confusion import LabelPairs, confusion_report
from somstream.cli.options import model_command
from somstream.cli.printing import print_json, print_table, shown, with_json
from somstream.cli.reading import with_optional_table
from somstream.cli.router import Router
from somstream.client import Client, RemoteModel
from somstream.files.tables.table import Table
from somstream.protocol.errors import BadRequest
from somstream.protocol.evaluation import Evaluated, Evaluation, rows_at_a_time, versions_to_ask


@model_command
@click.option(
    "--version",
    metavar="V",
    help="The version to judge.  [default: the served one, or with --against the latest]",
)
@click.option("--against", metavar="V", help="Judge this version too, on the same rows.")
@with_json
@with_optional_table
def evaluate(
    client: Client, model: str, table: Table | None, version: str | None, against: str | None, as_json: bool
) -> None:
    """Measure a version's accuracy, alone or beside another.

    FILE is read as by `somstream feed`, and needs --label. Without FILE, the rows are the latest labelled
    samples that neither version has learned.
    """
    if table is None:
        result = client.model(model).evaluate(version=version, against=against)
    else:
        result = _on_table(client, model, table, version, against)
    if as_json:
        return print_json(result)
    results = [result, result.against] if result.against else [result]
    rows = [["version", *(each.version or "live" for each in results)], ["rows", f"{result.count:,}", ""]]
    for name in ("accuracy", "balanced_accuracy", "auc", "log_loss"):
        values = [getattr(each, name) for each in results]
        rows.append([name, *("-" if value is None else f"{value:.4f}" for value in values)])
    print_table([row[: 1 + len(results)] for row in rows])
    for each in results:
        click.echo("\n".join(["", f"Version {each.version or 'live'}", *confusion_report(_pairs_of(each))]))
    return None


def _on_table(
    client: Client, model: str, table: Table, version: str | None, against: str | None
) -> Evaluated:
    if table.options.model_column:
        raise click.UsageError("evaluate judges one model; leave out --model-column")
    remote, evaluation = client.model(model), Evaluation()
    described = remote.describe()
    versions = versions_to_ask(version, against, described.version, described.pinned)
    router = Router(client, model, table, version=lambda _: _widest(remote, versions))
    for batches in router.batches(rows_at_a_time(len(described.stats["classes"]))):
        [rows] = batches.values()
        if rows.batch.labels is None:
            raise BadRequest("evaluate needs the true labels; give --label COLUMN")
        answers = [remote.classify(**rows.arguments, version=each, with_=["scores"]) for each in versions]
        evaluation.add(rows.batch.labels, answers)
    return evaluation.result()


def _widest(remote: RemoteModel, versions: list[str | None]) -> str | None:
    """The one with the most features. The table needs all of them, or the comparison would be unfair."""
    if None in versions:
        return None
    if len(set(versions)) == 1:
        return versions[0]
    return max(versions, key=lambda version: remote.codebook(version).feature_count)


def _pairs_of(result: Evaluated) -> LabelPairs:
    names = list(map(shown, result.classes))
    pairs = LabelPairs()
    for truth, row in zip(names, result.confusion or (), strict=False):
        pairs.update({(truth, answer): count for answer, count in zip(names, row, strict=True) if count})
    return pairs
