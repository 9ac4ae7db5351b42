"""Users' files: tables, recordings, codebooks and compact codes.

Only the modules that read tables load pandas, so import from the module that you need.
"""
