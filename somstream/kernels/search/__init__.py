"""The exact nearest unit of a frozen codebook."""
