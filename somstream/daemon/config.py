"""The daemon's settings, from a TOML file and from flags."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import platformdirs
from msgspec import Meta, Struct, field

from somstream.daemon.http.hosts import is_loopback
from somstream.protocol.errors import BadRequest, Error
from somstream.protocol.limits import DEFAULT_LIMITS, Limits
from somstream.protocol.ops import is_model_name
from somstream.protocol.options import parse_options
from somstream.store import Location

_TCP = re.compile(r"tcp://(.+):(\*|\d{1,5})")
_HTTP = re.compile(r"(.+):(\*|\d{1,5})")
_PATHS = ("state", "keys", "api_tls_cert", "api_tls_key")


class Template(NamedTuple):
    """What a model is created from."""

    kind: str
    options: dict[str, Any]


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    bind: str = "tcp://127.0.0.1:7766"
    http: str = "127.0.0.1:9766"
    api: str = "off"
    api_tls_cert: Path | None = None
    api_tls_key: Path | None = None
    api_tls_proxy: bool = False
    state: Location = field(default_factory=lambda: Location(platformdirs.user_state_path("somstream")))
    ingest: str | None = None
    events: str | None = None
    keys: Path | None = None
    insecure: bool = False
    page_host: tuple[str, ...] = ()
    log_format: Literal["plain", "json"] = "plain"
    replay_seconds: Annotated[float, Meta(gt=0, le=3600)] = 2.5
    compile_first: tuple[Literal["som", "lvq", "assom", "default-som"], ...] = ()
    """The kinds whose kernels are compiled before the daemon is ready. With none, all are."""
    limits: Limits = DEFAULT_LIMITS
    models: dict[str, dict[str, Any]] = {}
    """Each name or pattern, with `kind` and the options."""

    def template_for(self, name: str) -> Template | None:
        """Of that very name, or else of the first pattern that matches it."""
        for pattern in (name, *self.models):
            if pattern in self.models and fnmatchcase(name, pattern):
                options = dict(self.models[pattern])
                return Template(str(options.pop("kind", "som")), options)
        return None

    def declared(self) -> dict[str, Template]:
        """The models that are named in full."""
        named = filter(is_model_name, self.models)
        return {name: template for name in named if (template := self.template_for(name))}

    def address(self, name: Literal["http", "api"]) -> tuple[str, int] | None:
        if (given := getattr(self, name)) == "off":
            return None
        if not (found := _HTTP.fullmatch(given)) or "/" in given or _port(found[2]) > 65535:
            raise BadRequest(f"{name} is {given!r}; give HOST:PORT, or off")
        return found[1].strip("[]"), _port(found[2])


def load_config(path: Path | None, flags: Mapping[str, Any], limits: Mapping[str, int]) -> Config:
    """The checked settings. `flags` and `limits` win over the file, whose paths are relative to itself."""
    given: dict[str, Any] = {}
    if path is not None:
        try:
            given = tomllib.loads(path.read_text("utf-8"))
        except ValueError as error:
            raise BadRequest(f"{path} is not valid TOML: {error}") from None
        for name in _PATHS:
            if isinstance(given.get(name), str) and not Location.names_a_database(given[name]):
                given[name] = path.parent / Path(given[name]).expanduser()
    given |= flags
    if isinstance(given.setdefault("limits", {}), dict):
        given["limits"] |= limits
    try:
        config = msgspec.convert(given, Config, dec_hook=lambda kind, value: kind(value))
    except msgspec.ValidationError as error:
        raise BadRequest(f"{path or 'settings'}: {str(error).replace('`$.', '`')}") from None
    config.address("http")
    if api := config.address("api"):
        _require_safe_api(api[0], config)
    for name in ("bind", "ingest", "events"):
        if (endpoint := getattr(config, name)) is not None:
            _require_safe(name, endpoint, config)
    for pattern in config.models:
        _check_template(pattern, config)
    return config


def _check_template(pattern: str, config: Config) -> None:
    try:
        if not is_model_name(re.sub(r"[*?]", "x", pattern)):
            raise BadRequest("a name is 1 to 128 letters, digits and ._:-, with * and ? as wildcards")
        template = config.template_for(pattern)
        assert template is not None
        options = parse_options(*template)
        # Imported late, as Numba comes with it.
        from somstream.models.intake import require_size

        require_size(options, options.dim, config.limits)
    except Error as error:
        raise BadRequest(f'models."{pattern}": {error.message}') from None


def _require_safe(name: str, endpoint: str, config: Config) -> None:
    if tcp := _TCP.fullmatch(endpoint):
        is_valid, is_private = _port(tcp[2]) <= 65535, tcp[1] == "lo" or is_loopback(tcp[1].strip("[]"))
    else:
        # An abstract socket has no file, and so no permissions.
        is_valid, is_private = bool(re.fullmatch("ipc://.+", endpoint)), not endpoint.startswith("ipc://@")
    if not is_valid:
        raise BadRequest(f"{name} is {endpoint!r}; give tcp://HOST:PORT or ipc://PATH")
    if not (is_private or config.keys or config.insecure):
        raise BadRequest(
            f"{name} {endpoint} reaches beyond loopback, where anyone could read and change the models; "
            "give --keys DIR (see `somstream keygen`), or --insecure on a network that you trust"
        )


def _require_safe_api(host: str, config: Config) -> None:
    """`insecure` does not count here: any web page that is open on that network could reach the API."""
    if config.api_tls_key and not config.api_tls_cert:
        raise BadRequest("--api-tls-key needs --api-tls-cert")
    if is_loopback(host) and not config.api_tls_proxy:
        return
    reach = f"api {config.api} reaches beyond loopback{' through its proxy' if is_loopback(host) else ''}"
    if not config.keys:
        raise BadRequest(
            f"{reach}, where anyone could read and change the models; "
            "give --keys DIR (see `somstream keygen`)"
        )
    if not (config.api_tls_cert or config.api_tls_proxy):
        raise BadRequest(
            f"{reach}, where anyone could read the tokens; give --api-tls-cert and --api-tls-key, "
            "or --api-tls-proxy if a proxy in front of it provides TLS"
        )


def _port(text: str) -> int:
    return 0 if text == "*" else int(text)
