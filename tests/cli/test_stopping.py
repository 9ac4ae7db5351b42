"""`feed` at Ctrl-C and SIGTERM, against a peer that sends the signal while a request is out."""

import re
import signal
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

import somstream
from somstream.protocol.options import options_to_wire, parse_options
from tests.cli.tables import piped
from tests.client.peers import Ledger, Peer, eventually

CUT = {"window": 4, "hop": 2, "episode": 3}


class Models:
    """A ledger for each model, and what else `feed` asks of a daemon."""

    def __init__(self, kind, options):
        self.ledgers, self.published = defaultdict(Ledger), []
        options = options_to_wire(parse_options(kind, options))
        self._description = {"kind": kind, "options": options, "seen": 0, "stats": {}, "moved": False}

    def __call__(self, request):
        if request["op"] == "describe":
            return {"ok": True, "version": None, "pinned": None, **self._description}
        if request["op"] == "publish":
            self.published.append(request["model"])
            return {"ok": True, "version": "v"}
        return self.ledgers[request.get("model")](request)


def feed(models, arguments, signals=(), at=0, answered=True):
    """Its exit status and messages, if the `at`th `learn` brings `signals`."""
    learns = []

    def script(request):
        learns.extend([request] * (request["op"] == "learn"))
        if request["op"] == "learn" and len(learns) == at:
            for number in signals:
                process.send_signal(number)
            if not answered:
                return None
        return models(request)

    with closing(Peer(script)) as peer, piped("feed", "m", *arguments, "--connect", peer.endpoint) as process:
        return process.wait(), process.stderr.read()


@pytest.mark.parametrize("kind", ["som", "assom"])
def test_its_advice_repeats_and_skips_nothing_time_after_time(tmp_path, kind):
    units = np.random.default_rng(0).choice(list("abc"), 9000, p=[0.6, 0.3, 0.1])
    (path := tmp_path / "log.csv").write_text(
        "unit,x\n" + "".join(f"{unit},{value}.5\n" for value, unit in enumerate(units))
    )
    models, advice = Models(kind, CUT if kind == "assom" else {}), []
    for signals in ([signal.SIGINT], [signal.SIGTERM, signal.SIGTERM], []):
        models.published.clear()
        status, messages = feed(models, [path, "--model-column", "unit", *advice], signals, at=2)
        assert status == (128 + signals[0] if signals else 0), messages
        assert sorted(models.published) == ["m.a", "m.b", "m.c"]
        if signals:
            advice = re.search(r"run again with (.*)\.\n", messages)[1].split()
            assert kind == "assom" or len(advice) == 2
    for unit in "abc":
        values = np.flatnonzero(units == unit) + 0.5
        expected = somstream.cut_episodes(values, **CUT) if kind == "assom" else values
        np.testing.assert_array_equal(models.ledgers[f"m.{unit}"].rows.ravel(), expected.ravel())


def test_sigterm_ends_the_wait_on_a_pipe():
    models = Models("som", {})
    with closing(Peer(models)) as peer, piped("feed", "m", "-", "--connect", peer.endpoint) as process:
        process.stdin.write('{"a": 1.5}\n{"a": 2.5}\n' * 10)
        eventually(lambda: len(models.ledgers["m"].labels) == 20)
        process.terminate()
        assert process.wait() == 143
        assert "run again with --from-line 21." in process.stderr.read()
    assert models.published == ["m"]


def test_a_second_signal_ends_the_wait_on_a_silent_daemon(tmp_path):
    (path := tmp_path / "log.csv").write_text("x\n" + "1.5\n2.5\n" * 100)
    arguments = [path, "--timeout", "3600"]
    status, messages = feed(Models("som", {}), arguments, [signal.SIGINT, signal.SIGTERM], 2, answered=False)
    assert status in (130, 143)  # Two signals that are sent at once may be handled in either order.
    assert "Learned 64 rows, and the daemon may have learned" in messages
    assert "--from-line 66 loses none" in messages
