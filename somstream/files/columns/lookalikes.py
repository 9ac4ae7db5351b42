"""Words of a category, or labels, that were probably meant to be the same."""

from collections.abc import Iterable

from somstream.files.spelling import folded
from somstream.files.text import NULL

_MOST_WORDS = 4096  # that are kept, so that a column of serial numbers does not fill the memory


class Lookalikes:
    """`Idle` and `idle.` look like `idle`. They are not merged, since `mW` and `MW` do so too."""

    def __init__(self, known: Iterable[object]) -> None:
        self._known = dict.fromkeys(word for word in known if isinstance(word, str))
        self._by_look = {_look(word): word for word in self._known}
        self._has_found = False

    def first_pair(self, words: Iterable[object]) -> tuple[str, str] | None:
        """A new word, and the earlier one that it looks like. Only one pair is ever given."""
        for word in () if self._has_found else words:
            if isinstance(word, str) and word not in self._known:
                if (earlier := self._by_look.get(look := _look(word), word)) != word:
                    self._has_found = True
                    return word, earlier
                if len(self._by_look) < _MOST_WORDS:
                    self._by_look[look] = word
        return None


def _look(word: str) -> str:
    return folded(word).rstrip(f". {NULL}")
