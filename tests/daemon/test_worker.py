"""A model's worker, with real threads and a real store but no socket."""

import pytest

from somstream.daemon.worker import State
from somstream.models import Model
from somstream.protocol import ops
from somstream.protocol.ops import Role
from tests.client.peers import eventually
from tests.daemon.streams import OPTIONS, batch, code_of, twin_of

X = batch(0, None)["x"]


@pytest.fixture
def direct(start_direct):
    direct = start_direct()
    direct.ask(ops.Create("m", "som", OPTIONS["som"]))
    direct.ask(learn(1))
    return direct


def learn(seq, **fields):
    return ops.Learn("m", producer="p", seq=seq, **batch(seq) | fields)


def held_in_commit(direct, request):
    direct.store.hold()
    (call,) = direct.submit(request)
    direct.store.wait_until_committing()
    return call


def test_nothing_of_a_write_shows_before_its_commit(direct):
    served, version = direct.ask(ops.Encode("m", X))["version"], twin_of("som", [batch(1)]).publish()
    assert served != version
    direct.events.clear()
    publish = held_in_commit(direct, ops.Publish("m"))
    assert direct.ask(ops.Encode("m", X))["version"] == served
    (early,) = direct.submit(ops.Encode("m", X, version=version))
    assert not (direct.has_replied(publish) or direct.has_replied(early) or direct.events)
    direct.store.gate.set()
    assert direct.reply_to(publish)["version"] == direct.reply_to(early)["version"] == version
    assert [event.fields["version"] for event in direct.events] == [version]


def test_learning_goes_on_during_the_commit_of_a_record_but_not_of_a_snapshot(direct):
    direct.ask(ops.Configure("m", {"publish": "manual"}))
    worker = direct.fleet.workers["m"]
    held_in_commit(direct, learn(2))
    (last,) = direct.submit(learn(3))
    eventually(lambda: worker.durable.model.seen == 120 and worker.state is State.IDLE)
    assert worker.committed.seen == 40 and not direct.has_replied(last)
    direct.store.gate.set()
    assert direct.reply_to(last)["seen"] == worker.committed.seen == 120

    held_in_commit(direct, ops.Pin("m", None))
    (last,) = direct.submit(learn(4))
    eventually(lambda: worker.state is State.AWAITING_COMMIT)
    assert worker.durable.model.seen == 120
    direct.store.gate.set()
    assert direct.reply_to(last)["seen"] == 160


def test_after_a_failed_commit_the_model_is_as_it_was_and_keeps_its_pin(direct):
    pinned = direct.ask(ops.Publish("m"))["version"]
    direct.ask(ops.Pin("m", pinned))
    direct.store.failures = 1
    assert code_of(direct.ask(learn(2))) == "outcome_unknown"
    assert direct.ask(ops.Describe("m"))["seen"] == 40
    assert direct.ask(ops.Classify("m", X))["version"] == pinned
    assert direct.ask(learn(2)) == {"ok": True, "seen": 80, "duplicate": False}
    assert direct.ask(ops.Publish("m"))["version"] == twin_of("som", [batch(1), batch(2)]).publish()


@pytest.mark.parametrize(("fault", "code"), [(ZeroDivisionError, "internal"), (MemoryError, "too_large")])
def test_a_fault_in_the_middle_of_learning_changes_nothing(direct, monkeypatch, fault, code):
    absorb = Model.absorb_in_steps

    def absorb_and_fail(*arguments):
        monkeypatch.undo()
        yield from absorb(*arguments)
        raise fault

    monkeypatch.setattr(Model, "absorb_in_steps", absorb_and_fail)
    assert code_of(direct.ask(learn(2))) == code
    assert direct.ask(learn(2)) == {"ok": True, "seen": 80, "duplicate": False}
    assert direct.services.are_alive()


def test_senders_take_turns(direct):
    held_in_commit(direct, ops.Pin("m", None))
    direct.submit(*(ops.Learn("m", **batch(seed)) for seed in range(50)), peer="flooder")
    (polite,) = direct.submit(learn(2), peer="polite")
    direct.store.gate.set()
    assert direct.reply_to(polite)["seen"] == 120


def test_a_map_does_not_make_the_rest_of_its_turn_need_names(start_direct):
    direct = start_direct()
    direct.ask(ops.Create("m", "som", {"features": ["a", "b"]}))
    direct.ask(ops.Learn("m", [[1, 2], [3, 4]]))
    held_in_commit(direct, ops.Pin("m", None))
    calls = direct.submit(ops.Learn("m", {"a": 1, "b": 2}), ops.Learn("m", [1, 2]))
    direct.store.gate.set()
    assert [direct.reply_to(call).get("seen") for call in calls] == [3, 4]


def test_a_retry_is_known_after_a_feature_was_added_and_placeholders_are_not_counted(start_direct):
    direct, first = start_direct(), ops.Learn("m", [{"a": 1}, {"a": 2}], producer="p", seq=1)
    direct.ask(ops.Create("m", "som", {"missing": {"a": [-1]}}))
    direct.ask(first)
    direct.ask(ops.Configure("m", {"features": ["b"]}))
    assert direct.ask(first)["duplicate"]
    held_in_commit(direct, ops.Pin("m", None))
    calls = direct.submit(*(ops.Learn("m", {"a": a}) for a in (3, -1, 4)))
    direct.store.gate.set()
    assert [direct.reply_to(call)["seen"] for call in calls] == [3, 3, 4]


def test_a_worker_with_no_model_is_let_go(direct):
    direct.ask(ops.Drop("m"))
    assert code_of(direct.ask(ops.Create("other", "no such kind"))) == "bad_request"
    eventually(lambda: direct.fleet.tick() or not direct.fleet.workers)
    assert (direct.services.models.used, direct.services.producers.used) == (0, 0)


def test_roles_hold_for_any_transport(direct):
    requests = [ops.Encode("m", X), ops.Export("m"), ops.Publish("m"), ops.Export("m", resume=True)]
    allowed = {role: [direct.ask(request, role=role)["ok"] for request in requests] for role in Role}
    assert allowed == {
        Role.READ: [True, True, False, False],
        Role.WRITE: [True, True, True, False],
        Role.ADMIN: [True, True, True, True],
    }
