"""The learning rules of LVQ, its learned metric and its vote."""
