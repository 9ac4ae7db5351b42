"""Labels from a file, in the spelling of the classes that a model has."""

import re
from collections.abc import Iterable, Sequence

from somstream.files.spelling import read_label
from somstream.protocol.labels import BOOLEANS, Label, label_key, label_keys

_SCIENTIFIC = re.compile(r"-?\d\.\d+e[-+]\d\d")  # as NumPy writes every number; `1E5` may be a code
_NO_LABEL = ("nan", "?")
_YES_OR_NO: tuple[tuple[Label, Label], ...] = (("false", "true"), (0, 1), ("no", "yes"))


class Classes:
    """`True` and `TRUE` are one class, and so are `1` and `1.0e+00`. The model's own classes come first."""

    def __init__(self, known: Sequence[Label] = ()) -> None:
        self._known = set(label_keys(known))
        # A file cannot tell the label 8 from "8", nor "a" from " a".
        as_read = [(_as_read(label), label) for label in reversed(known)]
        self._by_reading = {read: label for read, label in as_read if isinstance(label, str)}
        self._by_meaning = {_meaning(read): label for read, label in as_read}
        self._pair = _pair_of(known)

    def read(self, cell: str) -> Label | None:
        """For a model that has only yes and no, in any spelling, the other spellings mean those too."""
        label = self.read_as_spelled(cell)
        if self._pair and label is not None and label_key(label) not in self._known:
            meaning = _folded(label)
            for pair in _YES_OR_NO:
                if meaning in pair and (own := self._pair[pair.index(meaning)]) is not None:
                    return own
        return label

    def read_as_spelled(self, cell: str) -> Label | None:
        label = read_label(cell)
        if label is None or label in self._known:
            return label
        for text in (cell, cell.strip()):
            if text in self._known:
                return text
        if label in self._by_reading:
            return self._by_reading[label]
        if (meaning := _meaning(label)) in _NO_LABEL:
            return None
        return self._by_meaning.setdefault(meaning, BOOLEANS.get(str(meaning), meaning))

    def has_all(self, cells: Iterable[str]) -> bool:
        """Whether every cell that has a label has one of the model's."""
        keys = {label_key(self.read(cell)) for cell in cells} - {None}
        return bool(keys) and keys <= self._known


def _pair_of(known: Sequence[Label]) -> list[Label | None]:
    """The labels for no and for yes, if there are no others. None is a text that is yet to come."""
    own = {_folded(label): label for label in known}
    for pair in _YES_OR_NO:
        if own and len(own) == len(known) and own.keys() <= set(pair):
            is_text = isinstance(known[0], str)
            return [own.get(each, None if is_text else BOOLEANS.get(str(each), each)) for each in pair]
    return []


def _as_read(label: Label) -> Label:
    read = read_label(label) if isinstance(label, str) else None
    return label if read is None else read


def _folded(label: Label) -> Label:
    meaning = _meaning(_as_read(label))
    return meaning.lower() if isinstance(meaning, str) else meaning


def _meaning(label: Label) -> Label:
    text = str(label).lower()
    if _SCIENTIFIC.fullmatch(text):
        return read_label(repr(float(text) + 0.0)) or 0
    return text if text in (*BOOLEANS, *_NO_LABEL) else label
