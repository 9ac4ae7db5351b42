"""Compiling kernels ahead of their first use, by using them on small models."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from somstream.kernels.jit import awaits_caching, note_cached
from somstream.machine import usable_cores
from somstream.models.answers.encoder import Encoder
from somstream.models.kinds import create_model
from somstream.models.monitor.fitting import fit_normal
from somstream.models.monitor.states.fitting import fit_states
from somstream.models.monitor.states.ids import Known
from somstream.models.monitor.watcher import NO_TIMES, Watcher
from somstream.protocol.codebook import Codebook
from somstream.protocol.options import parse_options

DEFAULT_SOM = "default-som"

_MODELS: dict[str, list[dict[str, Any]]] = {
    "som": [{"shape": 4, "dim": 2}, {"shape": 4, "dim": 20, "rule": "kohonen", "distance": "cosine"}],
    "lvq": [{"units": 4, "dim": 65}, {"units": 4, "dim": 2, "rule": "lvq1", "distance": "cosine"}],
    "assom": [{"shape": 4, "dim": 4}],
}
"""The options of small models that, between them, use every kernel."""
_ROWS = 256  # enough for the kernels that only batches use

_ready: set[str] = set()
_lock = threading.Lock()


def warm_up(*kinds: str) -> None:
    """Compile the kernels that models of some kinds use, or by default all, or load them from the cache.

    No later call to such a model has to wait for the compiler. Calling this again costs nothing.
    "default-som" is quicker than "som": it leaves those of other rules and wide maps to their first use.
    """
    for kind in kinds:
        if kind != DEFAULT_SOM:
            parse_options(kind, {})  # which refuses an unknown kind
    if DEFAULT_SOM in kinds and "som" not in {*kinds, *_ready}:
        _warm_up_default_som()
    if not (wanted := [kind for kind in _MODELS if kind in (kinds or _MODELS) and kind not in _ready]):
        return
    with _lock:
        if usable_cores() > 1 and (cold := [kind for kind in wanted if awaits_caching(kind)]):
            # The other kinds, or with none, what a SOM uses last.
            others = [f"_use_kernels({kind!r})" for kind in cold[:0:-1]]
            with _other_process(others or ["_use_search()", "_use_monitor()"]):
                _use_kernels(cold[0])
        for kind in wanted:
            _use_kernels(kind)


def _warm_up_default_som() -> None:
    with _lock:
        is_shared = usable_cores() > 1 and default_som_is_cold()
        with _other_process(["_use_monitor()"]) if is_shared else nullcontext():
            _use_model("som", _MODELS["som"][0])
        _use_monitor()
        note_cached(DEFAULT_SOM)
        _ready.add("som")


def default_som_is_cold() -> bool:
    return awaits_caching("som") and awaits_caching(DEFAULT_SOM)


@contextmanager
def _other_process(calls: list[str]) -> Iterator[None]:
    """Numba compiles on one thread, so this makes some calls meanwhile, whose kernels go into the cache."""
    program = "; ".join([f"from {__name__} import _use_kernels, _use_monitor, _use_search", *calls])
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-P", "-c", program], stdin=quiet, stdout=quiet, stderr=quiet):
        yield


def _use_model(kind: str, options: dict[str, Any]) -> None:
    model, dim = create_model(kind, options), options["dim"]
    x = np.random.default_rng(0).normal(size=(_ROWS, dim))
    model.learn(x[:3], [0, 1, 0])
    model.publish()
    if kind != "assom":
        model.encode(np.where(np.eye(3, dim), np.nan, x[:3]))
    for dtype in (np.float64, np.float32):
        model.encode(x.astype(dtype), with_=["second"])
        model.classify(x.astype(dtype))
    model.classify(x[0])
    if kind == "lvq":
        model.classify(x[:2], with_=["reasons"])


def _use_kernels(kind: str) -> None:
    for options in [] if kind in _ready else _MODELS[kind]:
        _use_model(kind, options)
    if kind != "assom":
        _use_search()
    if kind == "som" and kind not in _ready:
        _use_monitor()
    note_cached(kind)
    _ready.add(kind)


def _use_monitor() -> None:
    rows, parts = np.random.default_rng(0).normal(size=(_ROWS, 1)), ((0, None),)
    watcher = Watcher(parts, None)
    watcher.judge_by(fit_normal(rows, np.arange(_ROWS), parts, (), 0), 1.0, ())
    watcher.watch_all(rows, NO_TIMES, 0)
    levels = 0.1 * np.tile(rows, (4, 1)) + np.arange(4 * _ROWS)[:, None] // 64 % 2
    numbers = np.arange(len(levels))
    if table := fit_states(levels, numbers, numbers, parts, Known(None, 0, None, 0), 0)[0].table:
        table.states_of(levels)


def _use_search() -> None:
    for size in (2, 256):  # A large codebook has a search of its own.
        hits = np.ones(size, np.int64)
        book = Codebook(kind="som", seen=1, scale=np.ones(size), weights=np.eye(size), hits=hits)
        Encoder(book).encode(np.zeros(size))
