"""The client against real daemons, with a model in this process as the reference."""

import asyncio
import inspect
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import pytest

import somstream
from somstream import AsyncClient, Client
from somstream.client import AsyncRemoteModel, RemoteModel
from somstream.client.parts import LEARN_ROWS
from somstream.formats.versions import version_to_bytes
from somstream.protocol.labels import label_array
from somstream.protocol.options import KINDS, AnyOptions
from somstream.protocol.results import Classified, join
from tests.client.peers import CUT, Peer, eventually

ROWS = np.random.default_rng(0).normal([0, 1e9, 5], [1, 0.01, 3], size=(2 * LEARN_ROWS + 7, 3))
LABELS = [0 if value < 0 else "0" for value in ROWS[:, 0]]
SMALL = {"shape": (4, 4)}


def assert_same(result, expected):
    assert type(result) is type(expected)
    for field, wanted in msgspec.structs.asdict(expected).items():
        assert type(getattr(result, field)) is type(wanted), field
        np.testing.assert_equal(getattr(result, field), wanted, field)


@pytest.fixture
def twins(client, name):
    models = client.create(name, "som", **SMALL), somstream.SOM(**SMALL)
    for model in models:
        model.learn(ROWS, LABELS)
    assert len({model.publish() for model in models}) == 1
    return models


def test_answers_equal_those_in_process(twins):
    remote, local = twins
    holed = np.where(np.eye(3), np.nan, ROWS[:3])
    forms = [ROWS, ROWS[:1], ROWS[:0], ROWS[0], ROWS[0].tolist(), [0, None, 5], holed, holed[0], [np.nan] * 3]
    forms += [np.asfortranarray(ROWS[:9]), ROWS[:9].astype(">f8"), ROWS[::2], np.float32(ROWS[0]), []]
    for x in forms:
        for extras in ((), ("residual", "missing", "label", "position", "second")):
            assert_same(remote.encode(x, with_=extras), encoded := local.encode(x, with_=extras))
        extras = ("scores", "novelty")
        assert_same(remote.classify(x, with_=extras), local.classify(x, with_=extras))
        decoded = remote.decode(encoded.code, encoded.version)
        np.testing.assert_array_equal(decoded, local.decode(encoded.code, encoded.version), strict=True)
    assert version_to_bytes(remote.codebook()) == version_to_bytes(local.codebook())


def test_episodes_equal_those_in_process(client, name):
    random = np.random.default_rng(0)
    ragged = [random.normal(size=(1 + index % 5, 128)) for index in range(700)]
    remote, local = client.create(name, "assom", shape=(4,)), somstream.ASSOM(shape=(4,))
    for episodes in (ragged, random.normal(size=(100, 3, 128))):
        assert_same(remote.learn(episodes=episodes), local.learn(episodes=episodes))
        assert remote.publish() == local.publish()
        extras = ("energy", "coefficients")
        encoded = remote.encode(episodes=episodes, with_=extras)
        assert_same(encoded, local.encode(episodes=episodes, with_=extras))
        arguments = encoded.code, encoded.version, encoded.coefficients
        np.testing.assert_equal(remote.decode(*arguments), local.decode(*arguments))
    with pytest.raises(somstream.BadRequest, match="row 2000"):
        remote.learn(np.vstack([np.ones((2000, 128)), np.full(128, np.nan)]))
    assert remote.describe().seen == 800


def test_names_travel_with_maps_and_frames(client, name):
    remote = client.create(name, "som", **SMALL)
    remote.learn([{"b": b, "a": a} for a, b, _ in ROWS[:300]])
    frame = pd.DataFrame({"b": ROWS[:5, 1], "a": ROWS[:5, 0]})
    assert remote.encode(frame).code.tolist() == [remote.encode(row).code for row in frame.to_dict("records")]
    assert remote.encode({}).code == -1
    with pytest.raises(somstream.BadRequest, match="no order"):
        remote.encode(ROWS[:5, :2])


@pytest.mark.parametrize("rows", [ROWS[0], ROWS[:50], ROWS], ids=len)
def test_learn_can_encode_first(twins, rows):
    remote, local = twins
    assert_same(remote.learn(rows, encode=True), local.learn(rows, encode=True))


@pytest.mark.parametrize("size", [40, len(ROWS)])
def test_only_new_rows_are_learned_as_in_process(client, name, size):
    remote, local = client.create(name, **SMALL), somstream.SOM(**SMALL)
    frame = pd.DataFrame(ROWS[:size], pd.to_datetime(np.arange(size) // 7, unit="s"), list("abc"))
    for part in (frame[: size // 2], frame[["c", "a", "b"]], frame):
        assert_same(remote.learn(part, only_new=True), learned := local.learn(part, only_new=True))
    assert (learned.seen, learned.skipped, remote.mark()) == (size, size, local.mark())
    assert remote.publish() == local.publish()
    assert remote.learn(ROWS[0], time=1e9, only_new=True).skipped == 0


def test_a_stream_carries_times(client, name):
    remote = client.create(name, **SMALL)
    with remote.stream() as out:
        for second, row in enumerate(ROWS[:5]):
            out.send(row, time=np.datetime64(second, "s"))
        out.send(ROWS[5])
    assert (remote.describe().seen, remote.mark().time) == (6, 4)


def test_a_word_among_numbers_in_a_late_part_stops_the_whole_batch(client, name):
    remote = client.create(name, **SMALL)
    with pytest.raises(somstream.BadRequest, match=f"row {len(ROWS)}, feature 1, is 'ERR'"):
        remote.learn([*ROWS.tolist(), [0, "ERR", 0]])
    assert remote.describe().seen == 0


def test_a_large_first_batch_is_encoded_after_it_is_learned(client, name):
    remote = client.create(name, "som", **SMALL)
    learned = remote.learn(ROWS, encode=True)
    np.testing.assert_array_equal(learned.code, remote.encode(ROWS, version=learned.version).code)


def test_scores_line_up_when_a_class_appears_between_parts():
    def part(classes, scores):
        return Classified(
            label_array(classes[:1]), np.ones(1), None, 1, None, np.array([scores]), label_array(classes)
        )

    joined = join([part([1, 2], [0.6, 0.4]), part(["new", 2], [0.7, 0.3])])
    assert (joined.label.tolist(), joined.classes.tolist()) == ([1, "new"], [1, 2, "new"])
    assert joined.scores.tolist() == [[0.6, 0.4, 0], [0, 0.3, 0.7]]


def test_controls_act_as_in_process(client, twins):
    outcomes = []
    for model in twins:
        good = model.publish()
        model.pin(good)
        model.learn(ROWS[:500] * 2)
        later, pinned = model.publish(), model.encode(ROWS[0]).version
        model.pin(None)
        model.rollback(good)
        model.configure(memory=np.int64(5000), publish="manual")
        changed = model.relabel(np.int64(0), "low"), model.relabel("absent", None)
        model.prune(later)
        versions = [entry.version for entry in model.versions()]
        outcomes.append((pinned == good, changed, versions, model.describe().options))
    assert outcomes[0] == outcomes[1]
    twins[0].drop()
    with pytest.raises(somstream.UnknownModel):
        twins[0].describe()
    assert client.create(twins[0].name).learn(ROWS[0]).seen == 1


def test_a_model_moves_between_notebook_and_daemon(client, name, twins, tmp_path):
    remote, local = twins
    copies = [remote.to_local(resume=True), client.import_model(f"{name}-copy", local, resume=True)]
    for model in (*twins, *copies):
        model.learn(ROWS[:1000])
    assert len({model.publish() for model in (*twins, *copies)}) == 1
    remote.save(path := tmp_path / "model")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_same(client.import_model(f"{name}-file", path).encode(ROWS[:9]), local.encode(ROWS[:9]))
    last = ROWS[999].tobytes()
    assert last in remote.to_bytes(resume=True) and last not in path.read_bytes()
    with pytest.raises(somstream.Conflict):
        client.import_model(name, local)


def test_the_async_client_has_every_method():
    for blocking, asynchronous in ((Client, AsyncClient), (RemoteModel, AsyncRemoteModel)):
        for method in (name for name in vars(blocking) if not name.startswith("_")):
            ours, theirs = (inspect.signature(getattr(kind, method)) for kind in (blocking, asynchronous))
            assert list(ours.parameters) == list(theirs.parameters)


def test_help_and_editors_see_what_users_give_and_get():
    assert inspect.signature(Client.create).return_annotation is RemoteModel
    assert str(inspect.signature(AsyncRemoteModel.prune)) == "(self, /, before: str) -> int"
    assert set(AnyOptions.__annotations__) == {
        name for kind in KINDS.values() for name in kind.__struct_fields__
    }


def test_arguments_that_make_no_request_are_refused_before_any_is_sent(peer, scripted):
    for label in (np.array([1]), Decimal(1), pd.NA):
        with pytest.raises(somstream.BadRequest, match="a label is"):
            scripted().relabel(label, 2)
    with pytest.raises(somstream.BadRequest, match="it holds a"):
        scripted().pin(object())
    with pytest.raises(TypeError, match="packed"):
        scripted().codebook(packed=False)
    assert not peer.requests


def test_the_async_client_gives_the_same_answers(daemon, name, twins, tmp_path):
    async def scenario():
        async with AsyncClient(daemon.endpoint, timeout=120) as client:
            model = await client.create(f"{name}-async", "som", **SMALL)
            async with await client.events(model=model.name) as events:
                await model.learn(ROWS, LABELS)
                assert (await anext(events)).name == "version"
            await model.publish()
            await model.save(tmp_path / "model")
            return await model.encode(ROWS)

    assert_same(asyncio.run(scenario()), expected := twins[1].encode(ROWS))
    assert_same(somstream.load(tmp_path / "model").encode(ROWS), expected)


def test_events_are_filtered_by_model(client, name):
    with client.events(model=name) as events:
        client.create(f"{name}-other").learn(ROWS[0])
        version = client.create(name).learn(ROWS[0], encode=True).version
        event = events.receive(60)
        assert (event.model, event.name, event.body["version"]) == (name, "version", version)
        assert events.receive(0) is None


def test_a_daemon_that_dies_before_its_reply_learns_once_and_a_stream_outlasts_a_kill(start_daemon, stack):
    daemon = start_daemon()

    def restart():
        daemon.kill()
        daemon.start()

    def forward(request):
        reply = daemon.request(**request)
        if request.get("seq") == 1 and not reply["duplicate"]:
            restart()
            return CUT
        return reply

    proxy = stack.enter_context(closing(Peer(forward)))
    with Client(proxy.endpoint, timeout=300) as client:
        learned = client.create("m", **SMALL).learn(ROWS[0])
    assert (learned.seen, learned.duplicate) == (1, True)

    remote = stack.enter_context(Client(daemon.endpoint, timeout=300)).model("m")
    with remote.stream() as out, ThreadPoolExecutor() as threads:
        for index, row in enumerate(ROWS[1:]):
            out.send(row)
            if index == 5000:
                eventually(lambda: out.acknowledged)
                restarting = threads.submit(restart)
        restarting.result()
    local = somstream.SOM(**SMALL)
    local.learn(ROWS)
    assert remote.publish() == local.publish()


def test_a_stream_follows_a_move_without_losing_or_repeating(client, name, start_daemon):
    source, local = client.create(name, **SMALL), somstream.SOM(**SMALL)
    with Client(start_daemon().endpoint, timeout=120) as target:
        with source.stream(delay=3600) as out:
            out.send(ROWS[:1000])
            out.flush()
            out.send(ROWS[1000:2000])
            moved = source.move_to(target)
            with pytest.raises(somstream.Conflict, match="1000 of the stream's samples"):
                out.flush()
            out.redirect(moved)
            out.send(ROWS[2000:])
        local.learn(ROWS)
        assert moved.publish() == local.publish()
        with pytest.raises(somstream.Conflict, match="nothing was moved"):
            moved.move_to(client)
        assert moved.learn(ROWS[0]).seen == len(ROWS) + 1


def test_keys_admit_a_client_and_a_refused_one_is_told_why(start_daemon, client, tmp_path):
    ours, others = tmp_path / "ours", tmp_path / "others"
    for folder in (ours, others):
        keygen = ["keygen", folder, "--client", "edge", "--role", "read"]
        subprocess.run([sys.executable, "-m", "somstream", *keygen], check=True)
    endpoint = start_daemon("--keys", str(ours)).endpoint

    def refusal(endpoint, keys):
        with Client(endpoint, keys=keys, timeout=3) as stranger, pytest.raises(somstream.Error) as raised:
            stranger.models()
        return str(raised.value)

    with Client(endpoint, keys=ours / "edge", timeout=120) as reader:
        assert reader.models() == []
        reader.events().close()
        with pytest.raises(somstream.Forbidden):
            reader.create("m")
    assert "seems to require keys" in refusal(endpoint, None)
    assert "runs with --keys" in refusal(client.endpoint, ours / "edge")
    assert "server.key is its key" in refusal(endpoint, others / "edge")
    (others / "edge/server.key").write_bytes((ours / "server.key").read_bytes())
    assert "not on the allow-list" in refusal(endpoint, others / "edge")


@pytest.mark.parametrize("features", [None, ["a", "b"]])
def test_huge_placeholders_in_a_batch_of_many_parts(client, name, features):
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    x[::7, 1] = x[-1, 1] = -3.4028235e38
    model = client.create(name, "som", shape=4, features=features, missing={"b" if features else 1: x[0, 1]})
    wrong = x.copy()
    wrong[19_000, 0] = x[0, 1]
    with pytest.raises(somstream.BadRequest, match=r"row 19000.*option missing"):
        model.learn(wrong)
    assert model.describe().seen == 0
    given = {"x": x[:, ::-1], "features": ["b", "a"]} if features else {"x": x}
    skipped = [model.learn(**given, time=np.arange(20_000), only_new=True).skipped for _ in range(2)]
    assert skipped == [0, 20_000]


def test_any_version_takes_a_huge_placeholder_for_missing(client, name):
    x = np.random.default_rng(0).normal(size=(500, 2))
    model = client.create(name, "som", shape=4)
    model.learn(x, x[:, 0].round().astype(int))
    older = model.publish()
    model.configure(missing={0: 1.797e308})
    huge, absent = ([[gap, 1.0], [0.5, 1.0]] for gap in (1.797e308, np.nan))
    for version in (older, model.publish()):
        found, expected = (model.encode(rows, version=version) for rows in (huge, absent))
        assert found.distance.tolist() == expected.distance.tolist()
    assert model.classify(huge).label.tolist() == model.classify(absent).label.tolist()
    with pytest.raises(somstream.BadRequest, match="largest magnitude"):
        model.encode([1.0, 1.797e308])


def test_one_parts_true_does_not_become_anothers_1():
    replies = [{"label": [label], "confidence": [1.0], "version": None, "seen": 2} for label in (True, 1)]
    assert repr(join(list(map(Classified.from_wire, replies))).label.tolist()) == "[True, 1]"
