"""The kernel contract in Triton, and regressions in torch."""
