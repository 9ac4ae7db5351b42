"""A `learn` that is sent again with its token is learned once, in process and by a daemon."""

import pickle

import numpy as np
import pytest

import somstream
from somstream.client.parts import LEARN_ROWS
from somstream.models.tokens import Token, Tokens
from somstream.protocol.limits import LEARN_TOKENS

X = np.random.default_rng(0).normal(size=(300, 3))
Y = (X[:, 0] > 0).astype(int)


@pytest.fixture(params=["in process", "daemon"])
def model(request):
    if request.param == "in process":
        yield somstream.LVQ(features=list("abc"))
    else:
        with somstream.Client(request.getfixturevalue("start_daemon")().endpoint, timeout=120) as client:
            yield client.create("orders", "lvq", features=list("abc"))


def test_a_token_counts_once_until_a_rollback_undoes_it(model):
    assert not model.learn(X, Y, token="first").duplicate
    good = model.publish()
    assert not model.learn({"a": 1.0, "b": 2.0, "c": 3.0}, 1, token="order 7").duplicate
    again = model.learn({"c": 3.0, "b": 2.0, "a": 1.0}, 1, token="order 7")
    assert (again.seen, again.duplicate) == (301, True)
    with pytest.raises(somstream.Conflict, match="'order 7' was used for other samples"):
        model.learn([1.0, 2.0, 3.0], 0, token="order 7")
    for unfit in ("", 7, "x" * 129):
        with pytest.raises(somstream.BadRequest, match="token"):
            model.learn(X, Y, token=unfit)
    with pytest.raises(somstream.BadRequest):
        model.learn([1.0, 2.0], 0, token="refused")
    assert model.learn([1.0, 2.0, 3.0], 0, token="refused").seen == 302

    model.rollback(good)
    assert model.learn(X, Y, token="first").duplicate
    assert not model.learn([1.0, 2.0, 3.0], 1, token="order 7").duplicate


def test_tokens_survive_crashes_and_are_apart_from_producers(start_daemon):
    daemon, large = start_daemon(), np.random.default_rng(1).normal(size=(2 * LEARN_ROWS + 5, 3))
    for is_repeat in (False, True, True):
        with somstream.Client(daemon.endpoint, timeout=120) as client:
            model = client.create("orders", shape=(2, 2), monitor=False)
            assert model.learn(X, token="small").duplicate == is_repeat
            assert model.learn(large, token="large").duplicate == is_repeat
            with pytest.raises(somstream.Conflict):
                model.learn(np.vstack([large[:-1], X[:1]]), token="large")
            assert model.describe().seen == len(X) + len(large)
            if is_repeat:
                client.snapshot()
        daemon.kill()
        daemon.start()


def test_a_saved_model_keeps_its_tokens():
    model = somstream.LVQ()
    model.learn(X, Y, token="first")
    assert pickle.loads(pickle.dumps(model)).learn(X, Y, token="first").duplicate


def test_only_the_oldest_tokens_are_forgotten():
    tokens, others = Tokens(), Token("other").entry(b"1234", 2) * (LEARN_TOKENS - 1)
    tokens.add(Token("oldest").entry(b"1234", 0) + Token("next").entry(b"1234", 1))
    tokens.add(others)
    restored = Tokens()
    restored.add(tokens.entries())
    for each in (tokens, restored):
        assert Token("oldest") not in each and Token("next") in each


def test_a_retry_that_is_cut_elsewhere_is_refused_and_not_learned_in_part(daemon):
    counts = np.random.default_rng(1).integers(0, 99, (20_000, 16))
    with somstream.Client(daemon.endpoint, timeout=120) as client:
        model = client.create("cut", shape=(2, 2), monitor=False)
        for token, types in {"whole first": ("f4", "f8"), "parts first": ("f8", "f4")}.items():
            seen = model.learn(counts.astype(types[0]), token=token).seen
            with pytest.raises(somstream.Conflict):
                model.learn(counts.astype(types[1]), token=token)
            assert model.describe().seen == seen
