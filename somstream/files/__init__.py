"""Users' files: tables, recordings and codebooks."""
