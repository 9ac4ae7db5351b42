"""Labels from a file, in the spelling of the classes that a model has."""

import re
from collections.abc import Sequence

from somstream.files.spelling import read_label
from somstream.protocol.labels import BOOLEANS, Label, label_keys

_SCIENTIFIC = re.compile(r"-?\d\.\d+e[-+]\d\d")  # as NumPy writes every number; `1E5` may be a code
_NO_LABEL = ("nan", "?")


class Classes:
    """`True` and `TRUE` are one class, and so are `1` and `1.0e+00`. The model's own classes come first."""

    def __init__(self, known: Sequence[Label] = ()) -> None:
        self._known = set(label_keys(known))
        self._by_meaning: dict[Label, Label] = {_meaning(label): label for label in reversed(known)}

    def read(self, cell: str) -> Label | None:
        label = read_label(cell)
        if label is None or label in self._known:
            return label
        for text in (cell.strip(), str(label)):  # A file cannot tell the label 8 from "8".
            if text in self._known:
                return text
        if (meaning := _meaning(label)) in _NO_LABEL:
            return None
        return self._by_meaning.setdefault(meaning, BOOLEANS.get(str(meaning), meaning))


def _meaning(label: Label) -> Label:
    text = str(label).lower()
    if _SCIENTIFIC.fullmatch(text):
        return read_label(repr(float(text) + 0.0)) or 0
    return text if text in (*BOOLEANS, *_NO_LABEL) else label
