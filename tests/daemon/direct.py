"""A way into the daemon's parts that is not ZeroMQ, and that runs in the test's own process."""

import select
import threading
from collections import defaultdict

from somstream.daemon.calls import Call, Sender
from somstream.daemon.config import Config
from somstream.daemon.dispatcher import Dispatcher
from somstream.daemon.fleet import Fleet
from somstream.daemon.memory import with_memory_settled
from somstream.daemon.services import Services
from somstream.protocol.limits import Limits
from somstream.protocol.ops import OP_OF, Role
from somstream.store import Location, StoreError
from somstream.store.sqlite.database import SqliteStore


class GatedStore(SqliteStore):
    """A real store whose commits a test can hold up or fail."""

    def __init__(self, path):
        super().__init__(path)
        self.gate, self.entered = threading.Event(), threading.Semaphore(0)
        self.gate.set()
        self.failures, self.commits = 0, []

    def hold(self):
        self.entered = threading.Semaphore(0)
        self.gate.clear()

    def wait_until_committing(self):
        assert self.entered.acquire(timeout=60)

    def commit(self, updates):
        self.entered.release()
        assert self.gate.wait(60)
        if self.failures:
            self.failures -= 1
            raise StoreError("the disk is full")
        super().commit(updates)
        self.commits.append([update.model for update in updates])


class Direct:
    """A transport whose replies are plain dicts. The test's thread is the daemon's main thread."""

    one_way, encode = False, staticmethod(dict)
    encode_large = encode

    def __init__(self, folder, model_memory=2**30, limits=None, **settings):
        self.store = GatedStore(folder)
        self.services = Services(
            Config(state=Location(folder), limits=with_memory_settled(Limits(**limits or {})), **settings),
            self.store,
        )
        self.services.model_memory.limit = model_memory
        self.senders = defaultdict(Sender)
        self.fleet = Fleet(self.services)
        self.fleet.list_stored()
        self.fleet.load_all()
        self.dispatcher = Dispatcher(self.services, self.fleet)
        self.dispatcher.enter("ready")
        self.sent, self.events = [], []

    def close(self):
        self.store.close()

    def send(self, call):
        self.sent.append(call)

    def submit(self, *requests, peer="a", role=Role.ADMIN, size=100):
        calls = [
            Call(request, OP_OF[type(request)], self, self.senders[peer], None, size, 0.0)
            for request in requests
        ]
        for call in calls:
            self.dispatcher.accept(call, role)
        self.dispatcher.end_round()
        return calls

    def has_replied(self, call):
        items = self.services.outbox.items
        while items:
            item = items.popleft()
            self.dispatcher.reply(item) if isinstance(item, Call) else self.events.append(item)
        return any(each is call for each in self.sent)

    def reply_to(self, call):
        while not self.has_replied(call):
            (woken,), _, _ = select.select([self.services.outbox.wake_reader], [], [], 120)
            woken.recv(4096)
        return call.reply

    def ask(self, request, **sender):
        return self.reply_to(*self.submit(request, **sender))
