"""The adaptive-subspace self-organizing map and its learning rules."""
