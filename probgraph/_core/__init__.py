"""Plumbing that knows nothing of graphs or models."""
