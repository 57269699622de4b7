"""Estimating a layer's parameters."""
