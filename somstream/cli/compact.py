"""`encode --output`: a table as a compact file, and how large and how exact that is."""

from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, cast

import click

from somstream.cli.printing import as_table, shown, tell
from somstream.cli.router import Router, Target
from somstream.compact.coding import Coder
from somstream.compact.packing import Errors, Packer, Rows
from somstream.files.writer import distinct
from somstream.pages.drawings import feature_name
from somstream.protocol.options import by_index
from somstream.protocol.samples import Samples
from somstream.protocol.wording import counted


def write_compact(
    router: Router, output: str, version: str | None, tolerance: dict[str | None, float], codes_only: bool
) -> None:
    """It waits for the first rows, so that a mistake in the command overwrites no file."""
    runs = _runs(router)
    first, [target] = next(runs), router.targets.values()
    samples = first.samples
    errors = Errors(by_index(target.options.get("types"), "types", samples.features, samples.values.shape[1]))
    coder = None if tolerance else Coder(target.model.codebook(version))
    packer = Packer(coder, tolerance, codes_only, errors)
    head = packer.head(first)
    with click.open_file(output, "wb") as stream:
        packer.write(cast(BinaryIO, stream), head, chain([first], runs))
    noun = "row" if samples.offsets is None else "episode"
    tell(f"Packed {counted(packer.count, noun)} into {counted(packer.size, 'byte')}.")
    if packer.kept:
        tell(f"The version does not describe {packer.kept:,} of them, which are kept as they are.")
    if packer.novel:
        tell(f"{packer.novel:,} of them are novel, so their codes do not describe them.")
    for line in as_table([["sensor", "typical error", "worst error"], *_error_rows(errors, samples, target)]):
        tell(line)


def _runs(router: Router) -> Iterator[Rows]:
    for batches in router.batches():
        [rows] = batches.values()
        yield Rows(rows.batch.samples, dict(distinct(rows.leading_columns)))


def _error_rows(errors: Errors, samples: Samples, target: Target) -> Iterator[list[str]]:
    width = samples.values.shape[1]
    if target.kind == "assom" and target.cutter:
        groups = {"the signal": list(range(width))}
    else:
        groups = {feature_name(at, samples.features): [at] for at in range(width)}
    for name, features in groups.items():
        if (found := errors.typical_and_worst(features)) is None:
            yield [shown(name), "-", "-"]
        elif errors.types.get(features[0]) == "category":
            yield [shown(name), f"{100 * found[0] ** 2:.3g} % wrong", "a wrong word" if found[1] else "0"]
        else:
            yield [shown(name), *(f"{each:.3g}" for each in found)]
