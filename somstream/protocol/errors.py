"""Errors, which are the same in process and on the wire."""

from collections.abc import Mapping
from typing import Any


class Error(Exception):
    """Any failure that somstream reports. `code` is its name on the wire."""

    code = "internal"

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    def to_wire(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, **self.details}

    @staticmethod
    def from_wire(fields: Mapping[str, Any]) -> "Error":
        """The error of a reply. A code that this release does not know gives a plain `Error`."""
        details = dict(fields)
        code = details.pop("code")
        known = {kind.code: kind for kind in Error.__subclasses__()}
        error = known.get(code, Error)(**details)
        error.code = code
        return error


class BadRequest(Error, ValueError):
    """The input is malformed. Nothing changed."""

    code = "bad_request"


class UnknownModel(Error):
    """No model has that name."""

    code = "unknown_model"


class UnknownVersion(Error):
    """The model has no such version."""

    code = "unknown_version"


class NotReady(Error):
    """The model has not learned enough to answer, or the daemon is still starting."""

    code = "not_ready"


class Conflict(Error):
    """The request contradicts what exists. Nothing changed."""

    code = "conflict"


class OutOfOrder(Error):
    """A producer skipped a number. `details["expected"]` is the next one."""

    code = "out_of_order"


class TooLarge(Error):
    """The request is past a limit. Nothing changed."""

    code = "too_large"


class Busy(Error):
    """The daemon's queue is full. Nothing changed; try again later."""

    code = "busy"


class Forbidden(Error):
    """The client's key may not do this."""

    code = "forbidden"


class Damaged(Error):
    """Stored data failed its checksum, or is not what it claims to be."""

    code = "damaged"


class OutcomeUnknown(Error):
    """A write may or may not have been applied. Retry with the same `seq`."""

    code = "outcome_unknown"


class Unavailable(Error):
    """The client got no answer in time, and nothing changed."""

    code = "unavailable"
