"""The states command: the operating states of live models, or the time that a file spends in each."""

from collections.abc import Sequence
from functools import cache

import click

from somstream.cli.monitored import ask_live, moment, print_entries, scans, with_version
from somstream.cli.options import model_command
from somstream.cli.printing import shown, tell, with_json
from somstream.cli.reading import with_optional_table
from somstream.client import Client
from somstream.files.tables.table import Table
from somstream.pages.drawings import feature_name
from somstream.protocol.states import OperatingState, Span, latest_spans, telling_features
from somstream.protocol.wording import counted

HEADINGS = ("id", "name", "share", "dwell", "current since", "center")
_SPAN_HEADINGS = ("state", "name", "start", "end", "lasted")


@model_command
@click.option("--spans", "lists_spans", is_flag=True, help="With FILE: list each stay in a state.")
@with_version
@with_json
@with_optional_table
def states(
    client: Client, model: str, table: Table | None, lists_spans: bool, version: str | None, as_json: bool
) -> None:
    """List a machine's operating states, and which it is in.

    Without FILE, these are the states of the rows that the model has learned, and MODEL may be a pattern,
    such as 'pump.*'. With FILE, they are a version's, with the time that the file's rows spend in each.
    """
    found: dict[str, list[OperatingState]] = {}
    spans: dict[str, list[Span]] = {}
    if table is not None:
        for name, scanned in scans(client, model, table, version):
            found[name] = scanned.states
            spans.setdefault(name, []).extend(scanned.spans if lists_spans else ())
    elif version is not None or lists_spans:
        raise click.UsageError(f"{'--spans' if lists_spans else '--version'} goes with FILE")
    else:
        found = ask_live(client, model, lambda remote: remote.states())

    @cache
    def features_of(name: str) -> Sequence[str]:
        return client.model(name).describe().options.get("features") or ()

    def state_cells(name: str, state: OperatingState) -> list[str]:
        return cells(state, found[name], features_of(name))

    def span_cells(name: str, span: Span) -> list[str]:
        [called] = (state.name for state in found[name] if state.id == span.state)
        start, end = moment(span.start, span.start_time), moment(span.end, span.end_time)
        return [str(span.state), shown(called), start, end, counted(span.end - span.start + 1, "row")]

    if lists_spans:
        settled = {name: latest_spans(own) for name, own in spans.items()}
        has_printed = print_entries(model, settled, as_json, _SPAN_HEADINGS, span_cells)
    else:
        has_printed = print_entries(model, found, as_json, HEADINGS, state_cells)
    if not has_printed:
        tell("No states.")


def cells(state: OperatingState, among: Sequence[OperatingState], features: Sequence[str]) -> list[str]:
    since = "-" if state.since is None else moment(state.since, state.since_time)
    center, dwell = _center(state, telling_features(among), features), counted(round(state.dwell), "row")
    return [str(state.id), shown(state.name), f"{state.share:.1%}", dwell, since, center]


def _center(state: OperatingState, chosen: Sequence[int], features: Sequence[str]) -> str:
    texts = [f"{shown(feature_name(at, features))}={_number(state.center[at])}" for at in chosen]
    more = len(state.center) - len(chosen)
    return ", ".join(texts) + f" and {more} more" * (more > 0)


def _number(value: float | str | None) -> str:
    return shown(float(f"{value:.4g}") if isinstance(value, float) else value)
