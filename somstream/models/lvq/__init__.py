"""Learning vector quantization and its learning rules."""
