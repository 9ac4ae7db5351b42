"""Which sensor each reading in a message is of."""

from typing import Any

from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.choice.roles import words_of
from somstream.files.tables.source import same_name
from somstream.files.tables.tags import BAD_QUALITY
from somstream.mqtt.messages import Record
from somstream.mqtt.payloads import BARE

_VALUE_KEYS = (BARE, "val", "v")


def readings_of(record: Record, feature: str | None, flags: TableOptions) -> dict[str, Any]:
    """By tag. `feature` is what the topic names. A message that lacks a field of the flags is refused."""
    cells, parts = record.cells, [] if feature is None else [feature]
    for key in flags.tag:
        if (name := same_name(list(cells), key)) is None or cells[name] in (None, ""):
            record.message.refuse("bad", f"it has no field {key!r}, which --tag names")
            return {}
        parts.append(str(cells.pop(name)).strip())
    if not parts:
        return cells
    tag = ".".join(parts)
    if len(cells) == 1 and BARE in cells:
        return {tag: cells[BARE]}
    for key in (flags.value,) if flags.value else _VALUE_KEYS:
        if name := same_name(list(cells), key):
            # Historians go on sending a number, such as 0, when they have none.
            qualities = (str(cell) for own, cell in cells.items() if words_of(own).endswith("quality"))
            return {tag: None if any(map(BAD_QUALITY.match, qualities)) else cells[name]}
    if flags.value:
        record.message.refuse("bad", f"it has no field {flags.value!r}, which --value names")
        return {}
    return {tag if name == tag else f"{tag}.{name}": cell for name, cell in cells.items()}
