"""Making and loading models of any kind."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from somstream.formats.model_file import ParsedModel, SavedModel
from somstream.formats.numbers import STATE_FORMAT
from somstream.formats.sealed import unseal
from somstream.models.assom.model import ASSOM
from somstream.models.footprint import Reserve
from somstream.models.history import Shelf
from somstream.models.lvq.model import LVQ
from somstream.models.model import Model
from somstream.models.som.model import SOM
from somstream.models.state import MALFORMED, State
from somstream.protocol.errors import BadRequest, Damaged
from somstream.protocol.limits import DEFAULT_LIMITS, Limits
from somstream.protocol.options import parse_options

_CLASSES: dict[str, type[Model]] = {model.kind: model for model in (SOM, LVQ, ASSOM)}


def create_model(
    kind: str,
    options: Mapping[str, Any],
    limits: Limits = DEFAULT_LIMITS,
    shelf: Shelf | None = None,
    reserve: Reserve | None = None,
) -> Model:
    """A new model. With the option `weights`, it has a version already.

    `reserve` is called before memory is taken: now, and again if the first batch changes the figure.
    """
    checked = parse_options(kind, options)
    return _CLASSES[kind].create(checked, limits, {} if shelf is None else shelf, reserve=reserve)


def restore_model(
    state: bytes | memoryview,
    shelf: Shelf,
    limits: Limits = DEFAULT_LIMITS,
    what: str = "the model",
    reserve: Reserve | None = None,
) -> Model:
    """The model whose `state` this is, with its versions on `shelf`. They are read only when needed."""
    return restore_from_fields(unseal(state, STATE_FORMAT, what), shelf, limits, what, reserve)


def restore_from_fields(
    fields: State,
    shelf: Shelf,
    limits: Limits = DEFAULT_LIMITS,
    what: str = "the model",
    reserve: Reserve | None = None,
) -> Model:
    """`restore_model`, from a model's `state_fields`."""
    try:
        options = parse_options(fields["kind"], fields["options"])
        return _CLASSES[options.kind].create(options, limits, shelf, fields, reserve)
    except (BadRequest, *MALFORMED) as error:
        raise Damaged(f"{what} is malformed: {error}") from None


def from_bytes(
    data: bytes | ParsedModel,
    limits: Limits = DEFAULT_LIMITS,
    what: str = "the model file",
    shelf: Shelf | None = None,
    reserve: Reserve | None = None,
) -> Model:
    """The model in a model file's contents, parsed already or not, with every version checked.

    If a `shelf` is given, it receives the versions and becomes the model's. A refused file leaves it alone.
    """
    saved = data if isinstance(data, ParsedModel) else SavedModel.from_bytes(data, what)
    model = restore_model(saved.state, saved.versions, limits, what, reserve)
    try:
        model.check_versions()
    except ValueError as error:
        raise Damaged(f"a version of {what} is malformed: {error}") from None
    if shelf is not None:
        shelf.update({version: saved.versions[version] for version in model.history.infos})
        model.history.shelf = shelf
    return model


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `save` or `export` wrote."""
    return from_bytes(Path(path).read_bytes(), what=str(path))
