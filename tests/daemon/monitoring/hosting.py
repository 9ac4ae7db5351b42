"""Real models behind a real MonitoringSite, with a stand-in for the daemon whose states a test can set."""

from concurrent.futures import ThreadPoolExecutor

from somstream.daemon.monitoring import AnsweredSamples, Figures, Meters, ModelStatus, MonitoringSite
from somstream.models import create_model
from somstream.protocol.errors import UnknownModel


class Host:
    def __init__(self, state, **options):
        self.models, self.statuses, self.inspected = {}, {}, []
        self.not_ready = self.unhealthy = None
        self.worker = ThreadPoolExecutor(1)
        self.meters = Meters(["learn", "encode"])
        self.monitor = MonitoringSite(self, self.meters, host="127.0.0.1", port=0, state=state, **options)
        self.http = self.monitor.url

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.monitor.close()
        self.worker.shutdown()

    def create(self, name, kind="som", **options):
        self.models[name] = create_model(kind, options)
        self.statuses[name] = ModelStatus(0, 0, AnsweredSamples())

    def write(self, name, method, *arguments, **named):
        result = getattr(self.models[name], method)(*arguments, **named)
        status = self.statuses[name]
        self.statuses[name] = status._replace(revision=status.revision + 1, seen=self.models[name].seen)
        return result

    def encode(self, name, x=None, episodes=None):
        model = self.models[name]
        self.statuses[name].answered.note(model.encoder().read(x, episodes), model.seen)

    def model_statuses(self):
        return self.statuses.copy()

    def may_be_replaced(self):
        return False

    def inspect(self, name, look):
        def run():
            if name not in self.statuses:
                raise UnknownModel(name)
            self.inspected.append(name)
            return look(self.models[name])

        return self.worker.submit(run)

    def endpoint(self):
        return "tcp://127.0.0.1:1"

    def figures(self):
        return Figures()

    def why_not_ready(self):
        return self.not_ready

    def why_unhealthy(self):
        return self.unhealthy
