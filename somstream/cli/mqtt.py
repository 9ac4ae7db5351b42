"""The mqtt command: a bridge between the user's broker and the daemon."""

import logging
import os
import sqlite3
import ssl
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import click
import pandas as pd
import platformdirs
from prometheus_client import start_http_server

from somstream.cli.options import CONNECTION_FLAGS, with_settings
from somstream.cli.reading import read_zone, take_flags, with_placeholders
from somstream.client import AsyncClient
from somstream.daemon.logs import start_logging
from somstream.files.columns.clock import find_clock
from somstream.files.tables.signals import takes_signal
from somstream.mqtt.metrics import REGISTRY
from somstream.mqtt.settings import BrokerSettings, Settings, digest_of
from somstream.mqtt.topics import Topics
from somstream.protocol.errors import BadRequest
from somstream.protocol.options import options_to_wire, parse_options

_PASSWORD = "SOMSTREAM_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_log = logging.getLogger(__name__)


def _flag(name: str, help: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    variable = f"SOMSTREAM_MQTT_{name.upper().replace('-', '_')}"
    return click.option(f"--{name}", envvar=variable, help=help, **settings)


def _fields(name: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return _flag(name, f"{help} May be repeated.", metavar="FIELD", multiple=True)


@click.command()
@_flag("broker", "mqtt://HOST[:PORT], or mqtts:// for TLS.", metavar="URL", required=True)
@_flag(
    "topic",
    "Such as 'plant/{model}' or 'plant/{model}/{feature}', with any + and #. May be repeated.",
    metavar="TOPIC",
    multiple=True,
    required=True,
)
@_flag(
    "model",
    "The models' names, such as 'pump.{model}'.",
    metavar="NAME",
    default="{model}",
    show_default=True,
)
@_flag(
    "results",
    "Where results go, under /incident, /state and /error.",
    metavar="TOPIC",
    default="somstream/{model}",
    show_default=True,
)
@_flag(
    "publish", "Also publish each row's code or label.", type=click.Choice(["codes", "labels"]), multiple=True
)
@_flag(
    "every",
    "Make one sample of each interval's readings.",
    metavar="SECONDS",
    type=click.FloatRange(1e-3, 1e9),
)
@_flag("kind", "For new models.", type=click.Choice(["som", "lvq"]), default="som", show_default=True)
@with_settings
@_fields("columns", "Use only these fields: a list, or a pattern such as 'motor.*'.")
@_fields("ignore", "Leave these fields out.")
@_fields("category", "A field whose words or numbers are names, with no order.")
@_fields("angle", "A field of degrees, in which 360 is 0.")
@_fields("counter", "A counter, which is learned as its rate.")
@_flag("label", "The field of labels.", metavar="FIELD")
@_fields("tag", "For one reading a message: the field that names the sensor.")
@_flag("value", "For one reading a message: its field.  [default: value]", metavar="FIELD")
@_flag("missing", "One more spelling of a missing value.", metavar="[FIELD=]VALUE", multiple=True)
@with_placeholders
@_flag("time", "The field of times.  [default: time, timestamp or ts]", metavar="FIELD")
@_flag("time-format", "Such as '%d/%m/%Y %H:%M', s, ms, us or ns.", metavar="FORMAT")
@_flag("timezone", "Of times that name none.  [default: UTC]", metavar="ZONE", callback=read_zone)
@_flag("username", "The bridge's user at the broker.", metavar="NAME")
@_flag("password-file", f"A file with its password. Or set {_PASSWORD}.", metavar="FILE", type=_FILE)
@_flag("cafile", "The authority to trust for TLS.  [default: the system's]", metavar="FILE", type=_FILE)
@_flag(
    "certfile", "The bridge's own certificate, for a broker that asks for one.", metavar="FILE", type=_FILE
)
@_flag("keyfile", "Its private key, unless that is in --certfile.", metavar="FILE", type=_FILE)
@_flag(
    "client-id", "The name of its session at the broker.  [default: from --topic and --model]", metavar="ID"
)
@_flag("protocol", "The version of MQTT.", type=click.Choice(["5", "3.1.1"]), default="5", show_default=True)
@_flag(
    "state",
    "The bridge's own folder.  [default: in the user's state directory]",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
)
@_flag("http", "Serve /metrics here.", metavar="HOST:PORT")
@_flag("log-format", "[default: plain]", type=click.Choice(["plain", "json"]), default="plain")
def mqtt(connect: str, keys: Path | None, timeout: float | None, **flags: Any) -> None:
    """Learn from an MQTT broker, and publish incidents and states to it.

    Each machine gets a model, which {model} in the topic names. A payload is JSON or a bare number. It is
    acknowledged only once it is on disk. A flag such as --client-id may be set as SOMSTREAM_MQTT_CLIENT_ID.
    """
    if find_spec("paho") is None:
        raise click.ClickException("`somstream mqtt` needs paho-mqtt: pip install 'somstream[mqtt]'")
    from somstream.mqtt import bridge

    try:
        settings = _settings(flags)
    except BadRequest as error:
        raise click.UsageError(error.message) from None
    client = AsyncClient(connect, keys=keys, timeout=timeout)
    metrics_url = flags["http"] and _serve_metrics(flags["http"])
    start_logging(flags["log_format"])
    if metrics_url:
        _log.info("listening for http on %s", metrics_url)
    try:
        bridge.run(settings, client)
    except sqlite3.Error as error:
        raise click.ClickException(f"{settings.state_file}: {error}") from None


mqtt.params += CONNECTION_FLAGS


def _settings(flags: dict[str, Any]) -> Settings:
    kind, options = flags["kind"], flags["options"]
    if takes_signal(kind, options_to_wire(parse_options(kind, options))):
        raise BadRequest("the bridge teaches rows, and not a signal; leave out --set window")
    flags["time"] = (flags["time"],) if flags["time"] else ()
    reading = take_flags(flags)
    if reading.time_format:
        try:
            find_clock(pd.DataFrame({"time": ["0"]}), {}, reading.time_format)
        except ValueError as error:
            raise BadRequest(f"--time-format: {error}") from None
    return Settings(
        broker=_broker(flags),
        topics=Topics(flags["topic"], flags["model"], flags["results"]),
        reading=reading,
        kind=kind,
        options=options,
        answers=flags["publish"],
        state=flags["state"] or platformdirs.user_state_path("somstream-mqtt"),
    )


def _broker(flags: dict[str, Any]) -> BrokerSettings:
    try:
        url = urlsplit(flags["broker"] if "://" in flags["broker"] else f"mqtt://{flags['broker']}")
        if not url.hostname or url.path.strip("/") or url.query:
            raise ValueError
        host, port = url.hostname.encode("idna").decode(), url.port or _PORTS[url.scheme]
        is_secure = {"mqtt": False, "mqtts": True}[url.scheme]
    except (KeyError, ValueError):
        raise BadRequest("--broker: give mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS") from None
    if url.password is not None:
        raise BadRequest(
            f"other users could read a password in --broker; give --password-file or {_PASSWORD}"
        )
    username, file = flags["username"] or (url.username and unquote(url.username)), flags["password_file"]
    try:
        password = file.read_text("utf-8-sig").rstrip("\r\n") if file else os.environ.get(_PASSWORD)
    except UnicodeError:  # Its message would show a part of the password.
        raise BadRequest("--password-file is not text in UTF-8") from None
    if password and not username:
        raise BadRequest("a password needs --username")
    if not is_secure and (flags["cafile"] or flags["certfile"] or flags["keyfile"]):
        raise BadRequest("--cafile, --certfile and --keyfile are for TLS; give --broker mqtts://HOST:PORT")
    return BrokerSettings(
        host=host,
        port=port,
        client_id=flags["client_id"] or f"somstream{digest_of(flags['model'], *sorted(flags['topic']))}",
        tls=_tls(flags["cafile"], flags["certfile"], flags["keyfile"]) if is_secure else None,
        username=username or None,
        password=password or None,
        is_mqtt_5=flags["protocol"] == "5",
    )


def _tls(authority: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    if key and not certificate:
        raise BadRequest("--keyfile goes with --certfile")
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key)
    except ssl.SSLError as error:
        raise BadRequest(f"--cafile, --certfile or --keyfile is not a fitting PEM file: {error}") from None
    return context


def _serve_metrics(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise click.UsageError("--http: give HOST:PORT, such as 127.0.0.1:9767")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), REGISTRY)
    except OSError as error:
        raise click.ClickException(f"--http {address}: {error.strerror}") from None
    return f"http://{host}:{server.server_port}"
