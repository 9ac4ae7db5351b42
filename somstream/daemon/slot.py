"""What stands under one model name, and the ops that act on it, other than `learn` and the answers."""

from typing import Any

import msgspec

from somstream.daemon.calls import Fields, encode, log
from somstream.daemon.producers import Producers
from somstream.daemon.resident import Resident
from somstream.daemon.services import Services
from somstream.daemon.shelf import StoreShelf
from somstream.formats.model_file import SavedModel
from somstream.models import Model, create_model, from_bytes
from somstream.protocol import requests
from somstream.protocol.errors import Conflict, Damaged, Error, UnknownModel
from somstream.protocol.options import parse_options
from somstream.store import Update


class Slot:
    """It holds a model, or the fault that kept one from loading, or nothing. For its lane alone."""

    def __init__(self, name: str, services: Services) -> None:
        self.name, self._services = name, services
        self.resident: Resident | None = None
        self.fault: Error | None = None
        self._dropped = False
        self._receipt: tuple[str, bytes] | None = None

    def load(self, expected: bool) -> None:
        """Rebuild the model from the store. It is `expected` if the store has listed it."""
        name, services = self.name, self._services
        try:
            if (stored := services.store.load(name)) is not None:
                shelf = StoreShelf(services.store, name, stored.versions)
                self.resident = Resident.recover(name, stored, shelf, self._producers(), services.limits)
                for version in self.resident.model.history.infos.keys() - stored.versions:
                    log.error("version %s of model %s is gone from the store", version, name)
            elif expected:
                raise Damaged(f"model {name} is listed, but its data is gone")
        except Error as error:
            log.error("model %s is out of service: %s", name, error.message)
            self.fault = error
        except Exception as error:
            log.exception("model %s is out of service: it cannot be rebuilt", name)
            self.fault = Damaged(f"model {name} cannot be rebuilt ({type(error).__name__}); see the log")
        self.recount()

    def recount(self) -> None:
        self._services.models.claim(self.name, int(self.is_taken), force=True)
        if self.resident is None:
            self._services.producers.claim(self.name, 0)

    @property
    def is_taken(self) -> bool:
        return self.resident is not None or self.fault is not None

    def require(self) -> Resident:
        if self.resident is not None:
            return self.resident
        if self.fault is not None:
            raise Error.from_wire(self.fault.to_wire())
        raise unknown_model(self.name)

    def create(self, kind: str, options: dict[str, Any]) -> bool:
        if self.is_taken:
            if not (model := self.require().model).agrees_with(kind, options):
                raise Conflict(f"model {self.name} exists, with {_difference(model, kind, options)}")
            return False
        self._services.models.claim(self.name, 1)
        if (template := self._services.template_for(self.name)) and template.kind == kind:
            options = template.options | {name: value for name, value in options.items() if value is not None}
        shelf = self._empty_shelf()
        model = create_model(kind, options, self._services.limits, shelf)
        self.resident = Resident(self.name, model, shelf, self._producers())
        return True

    def perform(self, request: requests.ModelRequest) -> Fields:
        """The fields of the reply. An `Error` means that nothing changed."""
        match request:
            case requests.Control():
                return self._once(request)
            case requests.Create():
                return {"created": self.create(request.kind, request.options or {})}
            case requests.Publish():
                return {"version": self._writable().publish()}
            case requests.Versions():
                return {"versions": self.require().model.versions()}
            case requests.Export():
                return self._export(request.resume or request.move, request.move)
            case _:
                resident = self.require()
                return {**msgspec.structs.asdict(resident.model.describe()), "moved": resident.moved}

    def take_update(self) -> Update | None:
        """What must be committed for all that happened since the last call."""
        update = Update(self.name, 0, dropped=True) if self._dropped else None
        if self.resident is not None:
            update = self.resident.take_update(self._services.replay_seconds / 2)
        if update is not None:
            update.receipt = self._receipt
        self._dropped, self._receipt = False, None
        return update

    def _once(self, request: requests.Control) -> Fields:
        op, token = requests.OP_OF[type(request)], request.token
        if token and (receipt := self._services.store.receipt(self.name, token)):
            first_op, first_reply = msgspec.msgpack.decode(receipt)
            if first_op != op:
                raise Conflict(f"token {token!r} was used for a {first_op}; each change needs its own")
            return dict(first_reply)
        fields = self._control(request)
        if self.resident is not None:
            self.resident.needs_snapshot = True
        self._receipt = (token, encode([op, fields])) if token else None
        return fields

    def _control(self, request: requests.Control) -> Fields:
        match request:
            case requests.Pin():
                self._writable().pin(request.version)
            case requests.Rollback():
                self._writable().rollback(request.version)
            case requests.Relabel():
                return {"changed": self._writable().relabel(request.old, request.new)}
            case requests.Prune():
                return {"removed": self._writable().prune(request.before)}
            case requests.Configure():
                self._writable().configure(**request.options)
            case requests.Import():
                self._import(request.transfer)
            case requests.Drop():
                if not self.is_taken:
                    raise unknown_model(self.name)
                self.resident, self.fault, self._dropped = None, None, True
        return {}

    def _export(self, resume: bool, move: bool) -> Fields:
        resident = self.require()
        try:
            versions = {version: resident.shelf[version] for version in resident.model.history.infos}
        except KeyError as gone:
            raise Damaged(f"version {gone.args[0]} is listed, but its codebook is gone") from None
        marks = resident.producers.marks() if move else []
        producers = msgspec.msgpack.decode(encode(marks))
        saved = SavedModel(resident.model.state(resume), versions, producers)
        offer = self._services.transfers.offer_bytes(saved.to_bytes())
        if move and not resident.moved:
            resident.moved = resident.needs_snapshot = True
        return offer

    def _import(self, transfer: str) -> None:
        transfers = self._services.transfers
        try:
            if self.is_taken:
                raise Conflict(f"model {self.name} exists; drop it first, or import under another name")
            self._services.models.claim(self.name, 1)
            data, shelf, producers = transfers.uploaded(transfer), self._empty_shelf(), self._producers()
            model = from_bytes(data, self._services.limits)
            producers.adopt(SavedModel.from_bytes(data).producers)
        finally:
            transfers.discard(transfer)
        shelf.update({version: model.history.shelf[version] for version in model.history.infos})
        model.history.shelf = shelf
        self.resident = Resident(self.name, model, shelf, producers)

    def _writable(self) -> Model:
        resident = self.require()
        resident.require_writable()
        return resident.model

    def _empty_shelf(self) -> StoreShelf:
        return StoreShelf(self._services.store, self.name, set())

    def _producers(self) -> Producers:
        return Producers(self.name, self._services.producers)


def _difference(model: Model, kind: str, options: dict[str, Any]) -> str:
    if kind != model.kind:
        return f"the kind {model.kind}"
    asked = parse_options(kind, options)
    return " and ".join(
        f"{name} = {own!r:.60}"
        for name, value in options.items()
        if value is not None and (own := getattr(model.options, name)) != getattr(asked, name)
    )


def unknown_model(name: str) -> UnknownModel:
    return UnknownModel(f"there is no model {name}; create it first")
