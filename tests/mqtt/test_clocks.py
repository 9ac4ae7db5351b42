"""A clock that is put right is followed, and each row is still learned once."""

import asyncio
import json
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from types import SimpleNamespace
from uuid import uuid4

import pytest

import somstream
from somstream.files.tables.choice.flags import TableOptions
from somstream.mqtt.joining_machine import JoiningMachine
from somstream.mqtt.machine import Machine
from somstream.mqtt.messages import Message
from somstream.mqtt.payloads import records_of
from somstream.mqtt.settings import Settings
from somstream.mqtt.store import Store
from somstream.mqtt.target import Target
from tests.machines import SENSORS, pump
from tests.mqtt.plant import assert_learned, wait_for_rows

X = pump(8)
AHEAD = 7200
STORIES = {
    "first row": ([AHEAD, 0, 0, 0, 0, 0, 0, 0], []),
    "always ahead": ([AHEAD] * 4 + [0] * 4, []),
    "two in a row": ([0, 0, AHEAD, AHEAD, 0, 0, 0, 0], [2]),
    "twice": ([AHEAD, AHEAD, 0, 0, 1000, 1000, 0, 0], [4]),
}
"""By how much each row's time is ahead, and the rows that are refused as a jump."""

stories = pytest.mark.parametrize(("leads", "bad"), STORIES.values(), ids=STORIES)
forms = pytest.mark.parametrize("is_wide", [True, False], ids=["whole rows", "single readings"])


def payloads(is_wide, stamp, values):
    """Each with the feature that its topic names."""
    cells = dict(zip(SENSORS, values.tolist(), strict=True))
    if is_wide:
        return [(None, {"time": stamp} | cells)]
    return [(name, {"time": stamp, "value": value}) for name, value in cells.items()]


class Crash(Exception):
    pass


class Plant:
    """One machine of a bridge, with no broker. Its rows are taken at `start` and each `step` after."""

    def __init__(self, runner, client, folder, is_wide, step=1.0, every=None):
        self._runner, self._client, self._is_wide, self._step = runner, client, is_wide, step
        self.name, self.start = uuid4().hex, time.time() // 60 * 60 - 10 * step + 0.1234567
        self._file, self._store, self.steps_left = folder / self.name, None, -1
        reading, topics = TableOptions(every=every), SimpleNamespace(name_features=not is_wide)
        self._settings = Settings(
            broker=None, topics=topics, reading=reading, kind="som", options={}, answers=(), state=folder
        )
        self.restart()

    def restart(self):
        """What was not committed is lost."""
        if self._store:
            self._store.close()
        self._store, target = Store(self._file), Target(self._client, self.name, self._settings)
        self._runner.run(target.open())
        self._machine = (Machine if self._is_wide else JoiningMachine)(target, self._settings, self._store)
        commit = self._store.commit
        self._store.commit = lambda: (self._may_crash(), commit(), self._may_crash())

    def _may_crash(self):
        self.steps_left -= 1
        if self.steps_left == 0:
            raise Crash

    def give(self, leads, rows, arrival=None, x=X, connection=0):
        """One round. The rows arrive as they are taken, unless `arrival` gives the seconds since `start`."""
        return self.send(
            [
                (*each, row * self._step if arrival is None else arrival)
                for row in rows
                for each in payloads(self._is_wide, self.start + row * self._step + leads[row], x[row])
            ],
            connection,
        )

    def send(self, sent, connection=0):
        messages = [
            Message(f"p/{tag}", json.dumps(own).encode(), 1, False, False, self.start + at, connection, tag)
            for tag, own, at in sent
        ]
        self._runner.run(self._machine.take([record for each in messages for record in records_of(each)]))
        self._store.commit()
        return Counter(message.outcome for message in messages)

    def finish(self):
        if not self._is_wide and self._machine.joining.is_open:
            self._runner.run(self._machine.close())
        self._store.close()
        return self.name


@pytest.fixture
def new_plant(daemon, tmp_path):
    with asyncio.Runner() as runner:
        remote = runner.run((client := somstream.AsyncClient(daemon.endpoint, timeout=120)).__aenter__())
        yield lambda *arguments, **more: Plant(runner, remote, tmp_path, *arguments, **more)
        runner.run(client.__aexit__(None, None, None))


def without(bad):
    return X[[row for row in range(len(X)) if row not in bad]]


@forms
@stories
@pytest.mark.parametrize("size", [1, 8])
def test_it_is_followed_however_the_rows_are_batched(new_plant, client, is_wide, leads, bad, size):
    plant = new_plant(is_wide)
    outcomes = sum((plant.give(leads, range(at, at + size)) for at in range(0, 8, size)), Counter())
    each = 1 if is_wide else len(SENSORS)
    assert outcomes == Counter(taken=each * (8 - len(bad)), bad=each * len(bad))
    assert_learned(client, plant.finish(), without(bad), SENSORS)


@forms
@stories
def test_what_comes_again_is_not_learned_again(new_plant, client, is_wide, leads, bad):
    """After a long delay, the rows that were in the future seem to be in the present."""
    plant = new_plant(is_wide)
    for row in range(8):
        plant.give(leads, [row])
        if row not in bad:  # Its coming again would be the second time that shows a clock to be set.
            plant.restart()
            plant.give(leads, range(row + 1), row)
    for delay in (1000, AHEAD):
        plant.restart()
        plant.give(leads, range(8), delay)
    assert_learned(client, plant.finish(), without(bad), SENSORS)


@forms
def test_a_crash_at_any_step_loses_and_repeats_nothing(new_plant, client, is_wide):
    leads, bad = STORIES["two in a row"]
    for steps in count(1):
        plant = new_plant(is_wide)
        plant.steps_left = steps
        with suppress(Crash):
            plant.give(leads, range(8))
        has_crashed, plant.steps_left = plant.steps_left == 0, -1
        plant.restart()
        plant.give(leads, range(8), 30)
        assert_learned(client, plant.finish(), without(bad), SENSORS)
        if not has_crashed:
            break
    assert steps > 6


@forms
def test_it_may_be_put_right_while_the_bridge_is_away(new_plant, client, is_wide):
    plant, (leads, _) = new_plant(is_wide, step=900), STORIES["always ahead"]
    plant.give(leads, range(4))
    plant.restart()
    assert plant.give(leads, range(4, 8), 9000).keys() == {"taken"}
    assert_learned(client, plant.finish(), X, SENSORS)


@forms
def test_it_may_go_wrong_and_be_put_right_within_one_backlog(new_plant, client, is_wide):
    plant, leads = new_plant(is_wide, step=900), [0, 0, 40_000, 40_000, 0, 0, 0, 0]
    for row in range(8):
        plant.give(leads, [row], 9000)
    assert_learned(client, plant.finish(), without([2]), SENSORS)


@forms
def test_a_backlog_of_a_clock_that_stays_ahead_is_learned_once(new_plant, client, is_wide):
    plant, leads = new_plant(is_wide, step=500), [1500] * 8
    for arrival in (3500, 3600, 4200):
        plant.give(leads, range(8), arrival)
        plant.restart()
    assert_learned(client, plant.finish(), X, SENSORS)


@forms
@pytest.mark.parametrize(("lead", "again"), [(3600, -7200), (3600, 3000), (700, 400)])
def test_old_rows_of_a_clock_that_is_ahead_are_still_late(new_plant, client, is_wide, lead, again):
    plant = new_plant(is_wide)
    plant.give([lead] * 8, range(4))
    assert plant.give([again] * 8, range(4, 8)).keys() == {"late"}
    assert_learned(client, plant.finish(), X[:4], SENSORS)


@forms
def test_a_steady_machine_may_send_the_same_messages_as_it_did_in_the_future(new_plant, client, is_wide):
    plant, steady = new_plant(is_wide, step=512), X[[0] * 8]
    leads = [2048] * 3 + [0] * 5
    assert plant.give(leads, range(8), x=steady).keys() == {"taken"}
    assert_learned(client, plant.finish(), steady, SENSORS)


def test_a_tag_that_is_not_quite_in_the_future_is_known_when_it_comes_again(new_plant, client):
    plant, tags = new_plant(False, every=60), [("a", 610), ("b", 590)]
    sent = [
        (tag, {"time": plant.start + at + lead, "value": at + lead / 7}, at)
        for at in range(0, 960, 120)
        for tag, lead in tags
    ]
    plant.send(sent)
    plant.restart()
    plant.send([(tag, payload, 841) for tag, payload, _ in sent])
    assert client.model(plant.finish()).describe().seen == 8


def test_a_new_connection_may_begin_with_rows_from_the_future(new_plant, client):
    plant, (leads, _) = new_plant(True), STORIES["always ahead"]
    plant.give(leads, range(8))
    assert plant.give(leads, range(4), AHEAD, connection=1) == {"repeated": 4}
    assert_learned(client, plant.finish(), X, SENSORS)


def test_a_message_with_no_reading_puts_no_clock_right(new_plant, client):
    plant, leads = new_plant(True), [AHEAD] * 8
    plant.give(leads, range(4))
    assert plant.send([(None, {"time": plant.start + 4, "status": "online"}, 4)]) == {"bad": 1}
    plant.give(leads, range(4, 8))
    assert_learned(client, plant.finish(), X, SENSORS)


@pytest.mark.parametrize("every", [None, 60])
def test_tags_keep_their_values_and_the_first_sample_all_its_tags(new_plant, client, every):
    plant = new_plant(False, every=every)
    readings = [("a", 0, AHEAD), ("b", 0, 0), ("a", 60, 0), ("c", 120, 0), ("a", 180, 0)]
    for value, (tag, at, lead) in enumerate(readings):
        sent = [(tag, {"time": plant.start + at + lead, "value": value + 0.5}, at)]
        assert plant.send(sent) == {"taken": 1}
    nan = float("nan")
    rows = [[0.5, 1.5, nan], [2.5, 1.5, nan], [2.5, 1.5, 3.5], [4.5, 1.5, 3.5]]
    twin = somstream.SOM(features=["a", "b"])
    twin.learn([rows[0][:2]])
    twin.configure(features=["c"])
    twin.learn(rows[1:])
    assert client.model(plant.finish()).publish() == twin.publish()


@pytest.mark.parametrize("size", [1, 10])
def test_one_tag_whose_clock_is_ahead_costs_the_others_nothing(new_plant, client, size):
    plant, leads = new_plant(False), {"a": 0, "b": AHEAD, "c": 0}
    sent = [
        (tag, {"time": plant.start + at + lead + extra, "value": at + 0.5}, at)
        for at in range(10)
        for tag, lead in leads.items()
        for extra in ([0, 0.5] if lead and at else [0])
    ]
    outcomes = sum((plant.send(sent[at : at + size]) for at in range(0, len(sent), size)), Counter())
    assert (outcomes, client.model(plant.finish()).describe().seen) == ({"taken": 20, "bad": 19}, 10)


@pytest.mark.slow
@forms
def test_through_a_broker_that_sends_everything_again(start_bridge, peer, client, is_wide):
    topic, now = "plant/{model}" + ("" if is_wide else "/{feature}"), time.time()
    names = {story: uuid4().hex for story in STORIES}
    messages = [
        (topic.format(model=names[story], feature=tag), payload)
        for row in range(8)
        for story, (leads, _) in STORIES.items()
        for tag, payload in payloads(is_wide, now + row + leads[row], X[row])
    ]
    bridge = start_bridge("--topic", topic)
    peer.send_all(messages)
    assert "late" not in bridge.outcomes(len(messages))
    assert bridge.stop() == 0
    bridge.start()
    peer.send_all(messages)
    bridge.outcomes(len(messages))
    for story, (_, bad) in STORIES.items():
        wait_for_rows(client, names[story], 8 - len(bad))
        assert_learned(client, names[story], without(bad), SENSORS)
