"""The state in a PostgreSQL database, which several daemons may name. Only this folder needs psycopg."""
