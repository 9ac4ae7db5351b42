"""Who may use the API, and the encryption of what they send."""

import ssl
from functools import lru_cache
from http import HTTPStatus

from somstream.daemon.calls import Sender
from somstream.daemon.config import Config
from somstream.daemon.http.hosts import host_name, is_loopback
from somstream.daemon.keys import Keyring
from somstream.daemon.transport.api.routes import Refusal
from somstream.protocol.errors import BadRequest, Forbidden
from somstream.protocol.ops import Role

_ADMIN = Role.ADMIN  # everyone's role, if there are no keys


class Access:
    def __init__(self, config: Config, keyring: Keyring | None) -> None:
        self._keyring = keyring
        self._is_local = not (keyring and (config.api_tls_cert or config.api_tls_proxy))

    def role_of(self, headers: dict[bytes, bytes], sender: Sender) -> Role:
        """Refuses a request that has none."""
        if self._is_local and not _names_loopback(headers.get(b"host", b"")):
            raise Forbidden(
                "this API answers only to localhost or a loopback address; for another name, "
                "start the daemon with --keys, and with --api-tls-cert or --api-tls-proxy"
            )
        if (keyring := self._keyring) is None:
            return _ADMIN
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise _unauthorized("send the header `Authorization: Bearer TOKEN`, from `somstream keygen`")
        sender.key = keyring.key_of_token(token.strip())
        if (role := keyring.role_of(sender.key)) is None:
            raise _unauthorized("this token is not on the allow-list")
        return role


@lru_cache(maxsize=16)
def _names_loopback(header: bytes) -> bool:
    return is_loopback(host_name(header.decode("latin-1")))


def _unauthorized(message: str) -> Refusal:
    return Refusal(Forbidden(message), HTTPStatus.UNAUTHORIZED, (b"www-authenticate", b"Bearer"))


def tls_context(config: Config) -> ssl.SSLContext | None:
    certificate, key = config.api_tls_cert, config.api_tls_key
    if certificate is None or config.api == "off":
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would wait for a person.
    except OSError as error:
        raise BadRequest(
            f"cannot use the certificate {certificate} with the key in {key or certificate}: "
            f"{error.strerror}; they must be PEM and belong together, and the key must have no password"
        ) from None
    return context
