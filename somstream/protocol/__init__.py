"""The vocabulary that models, daemon and clients share. It knows neither Numba nor sockets."""
