"""What the blocking and the asyncio handles have in common."""

from somstream.client.connection import Route
from somstream.client.daemon_ops import DaemonOps
from somstream.client.pool import Pool
from somstream.client.session import PathLike
from somstream.protocol.errors import Conflict


class BaseClient:
    def __init__(
        self, endpoint: str | None = None, *, keys: PathLike | None = None, timeout: float | None = None
    ) -> None:
        self._pool = Pool(endpoint, keys, timeout)

    @property
    def endpoint(self) -> str:
        return self._pool.route.endpoint

    @property
    def _ops(self) -> DaemonOps:
        return DaemonOps(self._pool.session)

    def close(self) -> None:
        """Close the connections. Streams and subscriptions have their own."""
        self._pool.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.endpoint!r})"


class BaseModel:
    def __init__(self, pool: Pool, name: str, created: bool = False) -> None:
        self._pool = pool
        self.name = name
        self.created = created
        """Whether the call that returned this handle made the model."""

    @property
    def route(self) -> Route:
        return self._pool.route

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} at {self.route.endpoint}>"


def require_absent(name: str, models: list[str], endpoint: str) -> None:
    """Checked before a move, as the source cannot take it back."""
    if name in models:
        raise Conflict(f"the daemon at {endpoint} already has a model {name}; nothing was moved")
