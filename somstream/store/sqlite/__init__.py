"""The state in a folder, for one daemon."""
