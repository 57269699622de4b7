"""Arithmetic on [T, N, F] arrays that the models, the networks and the baselines share."""
