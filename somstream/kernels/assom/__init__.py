"""The learning rules of the ASSOM, and its search for the best subspace."""
