"""Numba functions: arrays in, arrays out. They know nothing else in the package."""
