"""A new state in PostgreSQL, from the rows of another."""

from somstream.protocol.errors import Conflict
from somstream.store.postgres.address import Address
from somstream.store.postgres.schema import prepare, require_unused
from somstream.store.tables import COLUMNS, Dump


def fill_database(address: Address, dump: Dump) -> None:
    """In one transaction."""
    prepare(address, create=True)
    with address.visit() as db, db.transaction():
        require_unused(db, address)
        if any(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in COLUMNS):
            raise Conflict(f"{address} holds a state already; give a new database")
        for table, rows in dump:
            if table == "receipts":
                rows = ((model, str(token).encode(), *rest) for model, token, *rest in rows)
            with db.cursor().copy(f"COPY {table} ({COLUMNS[table]}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
