"""Fixed parameters and data in, distributions out."""
