"""The self-organizing map and its learning rules."""
