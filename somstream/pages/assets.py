"""The pages' files, to be served one by one or packed into one."""

import base64
import re
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any, NamedTuple

import msgspec
import numpy as np

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_IMPORT = re.compile(r'(?<= from ")\./([\w.]+)(?=")')


class Asset(NamedTuple):
    content: bytes
    media_type: str


@cache
def assets() -> dict[str, Asset]:
    return {
        file.name: Asset(file.read_bytes(), f"{_TYPES[suffix]};charset=utf-8")
        for file in (files(__package__) / "static").iterdir()
        if (suffix := PurePath(file.name).suffix) in _TYPES
    }


def to_json(value: Any) -> bytes:
    """Missing numbers become null, and bytes become base64."""
    return msgspec.json.encode(value, enc_hook=lambda array: np.asarray(array).tolist())


def standalone_report(title: str, text: str, data: Any) -> bytes:
    """One file that needs no other. `text` is what a reader sees whose viewer runs no scripts."""
    modules, wanted = {}, ["report.js"]
    while wanted:
        if (name := wanted.pop()) not in modules:
            source = assets()[name].content.decode()
            wanted += _IMPORT.findall(source)
            # A module with no address of its own cannot import by a relative one.
            modules[name] = _data_url(assets()[name]._replace(content=_IMPORT.sub(r"\1", source).encode()))
    page = Template(assets()["report.html"].content.decode())
    filled = page.substitute(
        {re.sub(r"\W", "_", name): _data_url(asset) for name, asset in assets().items()},
        title=escape(title),
        text=escape(text),
        modules=to_json({"imports": modules}).decode(),
        data=to_json(data).decode().replace("<", r"\u003c"),  # Users' text must not end the element.
        chart_license=escape((files(__package__) / "static" / "uPlot.LICENSE").read_text("utf-8")),
    )
    return filled.encode()


def _data_url(asset: Asset) -> str:
    return f"data:{asset.media_type};base64,{base64.b64encode(asset.content).decode()}"
