"""The tokens of the latest `learn` calls, by which one that is sent again is learned once."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from somstream.protocol.arrays import Integers
from somstream.protocol.batch import DIGEST_BYTES
from somstream.protocol.errors import BadRequest, Conflict
from somstream.protocol.limits import LEARN_TOKENS, MAX_TOKEN_LENGTH

# `seen` is the model's count just before the samples, which tells whether a rollback forgets them.
_ENTRY = np.dtype([("key", "<u8"), ("seen", "<i8"), ("digest", f"V{DIGEST_BYTES}")])
FULL_BYTES = LEARN_TOKENS * _ENTRY.itemsize


class Token:
    """A caller's token. If its batch was cut up, each part has one, with the number of its first row."""

    def __init__(self, text: object, first_row: int = 0) -> None:
        if not (isinstance(text, str) and 0 < len(text) <= MAX_TOKEN_LENGTH):
            raise BadRequest(f"token is {text!r:.40}; it is a string of 1 to {MAX_TOKEN_LENGTH} characters")
        hashed = blake2b(text.encode(errors="surrogatepass"), digest_size=8, salt=first_row.to_bytes(8))
        self.text, self.key = text, np.uint64(int.from_bytes(hashed.digest()))

    def entry(self, digest: bytes, seen: int) -> bytes:
        return np.array((self.key, seen, digest), _ENTRY).tobytes()


class Tokens:
    """A ring of hashes, which takes a fifth of the memory that a dict would."""

    def __init__(self) -> None:
        self._fields = {name: np.empty(0, _ENTRY[name]) for name in ("key", "seen", "digest")}
        self.count = 0

    def __contains__(self, token: Token) -> bool:
        return bool(len(self._places_of(token)))

    def _places_of(self, token: Token) -> Integers:
        return np.flatnonzero(self._fields["key"][: self.count] == token.key)

    def has_learned(self, token: Token, digests: Iterable[bytes]) -> bool:
        """Whether the token came before. It must then have had one of these digests."""
        if not len(places := self._places_of(token)):
            return False
        if self._fields["digest"][places[0]].tobytes() not in digests:
            raise Conflict(f"token {token.text!r} was used for other samples; each learn needs its own")
        return True

    def add(self, entries: bytes) -> None:
        """From `Token.entry` or `entries`."""
        if len(added := np.frombuffer(entries, _ENTRY)[-LEARN_TOKENS:]):
            if not len(self._fields["key"]):  # Most models never get a token.
                self._fields = {name: np.empty(LEARN_TOKENS, _ENTRY[name]) for name in self._fields}
            places = np.arange(self.count, self.count + len(added)) % LEARN_TOKENS
            for name, ring in self._fields.items():
                ring[places] = added[name]
            self.count += len(added)

    def entries(self, before: int | None = None) -> bytes:
        """Oldest first: all of them, or those whose samples began before the model had seen so many."""
        order = np.arange(max(self.count - LEARN_TOKENS, 0), self.count) % LEARN_TOKENS
        entries = np.empty(len(order), _ENTRY)
        for name, ring in self._fields.items():
            entries[name] = ring[order]
        return (entries if before is None else entries[entries["seen"] < before]).tobytes()

    def forget_from(self, seen: int) -> None:
        """What a rollback has forgotten must be learned if it is sent again."""
        kept, self.count = self.entries(before=seen), 0
        self.add(kept)
