"""CURVE keys and bearer tokens: making them, and admitting those on the allow-list, each with a role."""

import re
import secrets
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import zmq
from zmq.auth.certs import create_certificates, load_certificate
from zmq.utils import z85

from somstream.daemon.calls import log
from somstream.protocol.errors import BadRequest, Conflict
from somstream.protocol.ops import Role

_CLIENT_NAME = re.compile(r"(?!clients$|server\.key)[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_TOKEN_HASH = re.compile(rb'^ *token-sha256 = "([0-9a-f]{64})"', re.MULTILINE)
_RESCAN = 2000  # ms
_UNREADABLE = (OSError, ValueError, IndexError)


def make_server_key(folder: Path) -> bool:
    """False if there is one already, which is kept."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if (folder / "server.key_secret").exists():
        return False
    create_certificates(folder, "server")
    return True


def make_client_key(folder: Path, name: str, role: str) -> Path:
    """Put a new key and its token on the allow-list, and return the folder to hand to its client."""
    if not _CLIENT_NAME.fullmatch(name):
        raise BadRequest(f"a client cannot be named {name!r:.40}; use letters, digits and ._-")
    own, listed = folder / name, folder / "clients" / role / f"{name}.key"
    if taken := [path for path in (own, *folder.glob(f"clients/*/{name}.key")) if path.exists()]:
        raise Conflict(f"client {name} has a key already; delete {taken[0]} to replace it")
    own.mkdir(0o700)
    listed.parent.mkdir(parents=True, exist_ok=True)
    public, _ = create_certificates(own, "client")
    shutil.copyfile(folder / "server.key", own / "server.key")
    token = secrets.token_hex(32)
    (own / "token").write_text(f"{token}\n")
    # In the key's own file, so that deleting or moving that one file covers both.
    with Path(public).open("a") as file:
        file.write(f'http\n    token-sha256 = "{sha256(token.encode()).hexdigest()}"\n')
    Path(public).rename(listed)
    return own


class Keyring:
    """The allow-list is read again every few seconds, so keys come and go without a restart."""

    def __init__(self, folder: Path, on_refusal: Callable[[], None] = lambda: None) -> None:
        self._folder, self._on_refusal = folder, on_refusal
        self._secret = b""
        with suppress(*_UNREADABLE):
            self._secret = load_certificate(folder / "server.key_secret")[1] or b""
        if len(self._secret) != 40:
            raise BadRequest(f"{folder} has no readable server.key_secret; run `somstream keygen {folder}`")
        self._scan()
        self.thread: threading.Thread | None = None

    def guard(self, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        """Answer for every handshake in `context`, until it ends."""
        handler = context.socket(zmq.REP)
        handler.bind("inproc://zeromq.zap.01")
        self.thread = threading.Thread(target=self._admit, args=(handler,), name="keys", daemon=True)
        self.thread.start()

    def secure(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_secretkey, socket.curve_server = self._secret, True
        socket.zap_enforce_domain = 1  # With no handler, refuse everyone rather than no one.

    def role_of(self, key: str | None) -> Role | None:
        """None if the key is not, or no longer, on the allow-list."""
        return self._roles.get(key or "")

    def key_of_token(self, token: bytes) -> str | None:
        """Only hashes are kept, so neither the allow-list nor the time that this takes gives a token away."""
        if (key := self._keys_by_hash.get(sha256(token).digest())) is None:
            log.warning("refused a token that is not on the allow-list")
            self._on_refusal()
        return key

    def _scan(self) -> None:
        roles: dict[str, Role] = {}
        keys_by_hash: dict[bytes, str] = {}
        for role in Role:
            for path in (self._folder / "clients" / str(role)).glob("*.key"):
                try:
                    roles.setdefault(key := load_certificate(path)[0].decode(), role)
                    if found := _TOKEN_HASH.search(path.read_bytes()):
                        keys_by_hash[bytes.fromhex(found[1].decode())] = key
                except _UNREADABLE:
                    log.warning("%s is not a readable key, so it admits no one", path)
        self._roles, self._keys_by_hash = roles, keys_by_hash

    def _admit(self, handler: zmq.Socket[bytes]) -> None:
        with suppress(zmq.ContextTerminated):
            while True:
                if not handler.poll(_RESCAN):
                    self._scan()
                    continue
                version, sequence, _, address, _, mechanism, *credentials = handler.recv_multipart()
                key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
                self._scan()
                if key.decode() in self._roles:
                    handler.send_multipart([version, sequence, b"200", b"OK", key, b""])
                else:
                    log.warning(
                        "refused a key that is not on the allow-list, from %s",
                        address.decode(errors="replace"),
                    )
                    self._on_refusal()
                    handler.send_multipart([version, sequence, b"400", b"not on the allow-list", b"", b""])
        handler.close(0)
