"""The kernel contract in numba."""
