"""The tables, which lie in a schema of their own."""

from somstream.formats.numbers import POSTGRES_FORMAT
from somstream.protocol.errors import BadRequest, Conflict
from somstream.store.postgres.address import Address, Connection

_ACTIVE_LOCK, _CREATION_LOCK = 0x736F6D73_00000001, 0x736F6D73_00000002
"""Keys of advisory locks. The active daemon holds the first."""

# `tally` and `lease` have one row each. They are apart, so that a long commit never holds up a renewal.
# Compressing floats would gain little, and take longer than the rest of a commit.
_CREATE = f"""
CREATE TABLE tally (
    format integer NOT NULL, lineage bigint NOT NULL, commits bigint NOT NULL,
    term bigint NOT NULL, holder text, commits_before_term bigint NOT NULL
);
INSERT INTO tally VALUES
    ({POSTGRES_FORMAT}, ('x' || md5(gen_random_uuid()::text))::bit(64)::bigint, 0, 0, NULL, 0);
CREATE TABLE lease (holder text, renewals bigint NOT NULL, acknowledged bigint NOT NULL);
INSERT INTO lease VALUES (NULL, 0, 0);
CREATE TABLE heads (model text COLLATE "C" PRIMARY KEY, position bigint);
CREATE TABLE snapshots (
    model text COLLATE "C", position bigint, part integer, checksum bytea, data bytea,
    PRIMARY KEY (model, part)
);
CREATE TABLE log (
    model text COLLATE "C", position bigint, checksum bytea, data bytea, PRIMARY KEY (model, position)
);
CREATE TABLE versions (
    model text COLLATE "C", version text COLLATE "C", data bytea, PRIMARY KEY (model, version)
);
CREATE TABLE receipts (
    rowid bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    model text COLLATE "C", token bytea, checksum bytea, data bytea, PRIMARY KEY (model, token)
);
ALTER TABLE snapshots ALTER data SET STORAGE EXTERNAL;
ALTER TABLE log ALTER data SET STORAGE EXTERNAL;
ALTER TABLE versions ALTER data SET STORAGE EXTERNAL;
ALTER TABLE tally REPLICA IDENTITY FULL;
ALTER TABLE lease REPLICA IDENTITY FULL;
"""


def prepare(address: Address, create: bool) -> None:
    """Make the tables, if there are none."""
    with address.visit() as db:
        # Two daemons may start at once, and one that is frozen here must not hold up the other for ever.
        db.execute("SET idle_session_timeout = '30s'; SET idle_in_transaction_session_timeout = '30s'")
        db.execute("SELECT pg_advisory_lock(%s)", [_CREATION_LOCK])
        [(has_schema, has_tables)] = db.execute(
            "SELECT to_regnamespace('somstream') IS NOT NULL, to_regclass('somstream.tally') IS NOT NULL"
        )
        if has_tables:
            return
        if not create:
            raise BadRequest(f"{address} holds no state")
        with db.transaction():
            if not has_schema:  # Even with IF NOT EXISTS, it needs a right that the schema's owner may lack.
                db.execute("CREATE SCHEMA somstream")
            db.execute(_CREATE)


def try_for_active_lock(db: Connection) -> bool:
    """It lasts until the connection ends."""
    [(is_taken,)] = db.execute("SELECT pg_try_advisory_lock(%s)", [_ACTIVE_LOCK])
    return bool(is_taken)


def require_unused(db: Connection, address: Address) -> None:
    """No daemon can take over for as long as the connection lasts."""
    if not try_for_active_lock(db):
        raise Conflict(f"a daemon is using {address}; stop every daemon that names it")
