"""Explicit vectors, and the layouts in which kernels read samples and units."""
