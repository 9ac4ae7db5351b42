"""The daemon: transports, handlers, scheduling and durability. It does not know what kind a model is.

docs/architecture.md follows a `learn` and an `encode` through these files.
"""
