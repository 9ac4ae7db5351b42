"""Users' files: tables, recordings, codebooks and compact codes."""
