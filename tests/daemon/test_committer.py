"""The committer on its own, with a real store."""

import queue
import threading
from contextlib import closing

import pytest

from somstream.daemon.committer import Change, Committer, Series
from somstream.daemon.monitoring import Meters
from somstream.store import Update
from tests.daemon.direct import GatedStore


class Rig:
    def __init__(self, store):
        self.store, self.meters, self.settled = store, Meters([]), queue.Queue()
        self.committer = Committer(store, self.meters, lambda: None)

    def submit(self, series, model, data=b"state"):
        """With no model, a change that writes nothing."""

        def settle(change):
            self.settled.put((model, series.failure is None, self.store.models()))

        update = Update(model, 1, snapshot=data) if model else None
        self.committer.submit(Change(series, settle, update=update))

    def take(self, count):
        return [self.settled.get(timeout=60) for _ in range(count)]

    def hold_a_commit(self, series, model):
        self.store.hold()
        self.submit(series, model)
        self.store.wait_until_committing()


@pytest.fixture
def rig(tmp_path):
    with closing(GatedStore(tmp_path)) as store:
        yield Rig(store)


def test_what_waits_shares_one_commit_and_settles_in_order_after_it(rig):
    rig.hold_a_commit(Series(), "a")
    for model in ("b", None, "c"):
        rig.submit(Series(), model)
    assert rig.settled.empty() and rig.committer.busy_since is not None
    rig.store.gate.set()
    everything = ["a", "b", "c"]
    assert rig.take(4) == [("a", True, ["a"]), *((model, True, everything) for model in ("b", None, "c"))]
    assert rig.store.commits == [["a"], ["b", "c"]]


def test_a_failure_takes_the_rest_of_its_series_with_it_and_no_other(rig):
    failing, rig.store.failures = Series(), 1
    rig.hold_a_commit(failing, "a")
    rig.submit(failing, "built on a")
    rig.submit(failing, None)
    rig.submit(Series(), "other")
    rig.store.gate.set()
    assert [is_sound for _, is_sound, _ in rig.take(4)] == [False, False, False, True]
    assert rig.store.models() == ["other"]
    assert rig.meters.commits.statuses == {"ok": 1, "failed": 1}


def test_small_changes_go_past_large_ones_but_not_past_their_own_series(rig):
    flooded = Series()
    rig.hold_a_commit(Series(), "a")
    for series, model in ((flooded, "large"), (Series(), "larger"), (Series(), "largest")):
        rig.submit(series, model, bytes(2**20))
    rig.submit(flooded, "built on large")
    rig.submit(behind := Series(), "last large", bytes(2**20))
    rig.submit(behind, "built on last")
    rig.submit(Series(), "polite")
    rig.store.gate.set()
    rig.take(8)
    assert rig.store.commits[1:] == [
        ["large", "built on large", "polite"],
        ["larger"],
        ["largest"],
        ["last large", "built on last"],
    ]


def test_large_commits_do_not_pile_up_in_the_wal(rig, tmp_path):
    for number in range(6):
        rig.submit(Series(), f"m{number}", bytes(7 * 2**20))
        rig.take(1)
    assert (tmp_path / "somstream.db-wal").stat().st_size < 10 * 2**20


def test_workers_wait_while_too_much_awaits_the_disk(rig):
    rig.hold_a_commit(Series(), "a")
    rig.submit(Series(), "large", bytes(17 * 2**20))
    late = threading.Thread(target=rig.submit, args=(Series(), "late", bytes(2**20)))
    late.start()
    late.join(0.2)
    assert late.is_alive()
    rig.store.gate.set()
    assert [model for model, _, _ in rig.take(3)] == ["a", "large", "late"]
