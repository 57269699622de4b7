"""Quantiles of Gaussian mixtures, on the CPU."""

import math

from probgraph._core.typing import Array
from probgraph.kernels.cpu.compiling import entry

_MOST_STEPS = 100
_NEGLIGIBLE = 1e-12  # a state's weight
_FAR = 8.5  # deviations, beyond which a state's tail is lost in rounding


@entry
def solve(weights: Array, means: Array, deviations: Array, scores: Array, tolerance: float, out: Array) -> None:
    """For mixtures [M, C], the values [M] that have as much probability below them as a standard Gaussian's `scores`.

    The states' own quantiles bracket each, and Halley's steps that leave the bracket become bisections.
    """
    for row in range(len(out)):
        # Mirrored so that the level is in the lower tail, where small probabilities keep their digits.
        sign, score = (1.0 if scores[row] < 0 else -1.0), -abs(scores[row])
        low, high, total, precision = math.inf, -math.inf, 0.0, 0.0
        for state in range(weights.shape[1]):
            if weights[row, state] > _NEGLIGIBLE:
                own = sign * means[row, state] + deviations[row, state] * score
                low, high = min(low, own), max(high, own)
                total += weights[row, state] * own
                precision += weights[row, state]
        level, value = math.erfc(-score * math.sqrt(0.5)) / 2, total / precision
        for _ in range(_MOST_STEPS if low < high else 0):
            below, density, slope = 0.0, 0.0, 0.0
            for state in range(weights.shape[1]):
                weight, inverse = weights[row, state], 1 / deviations[row, state]
                z = (value - sign * means[row, state]) * inverse
                if z > _FAR:
                    below += weight
                elif z > score - _FAR and weight > _NEGLIGIBLE:
                    below += weight * math.erfc(-z * math.sqrt(0.5)) / 2
                    bell = weight * inverse * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
                    density += bell
                    slope -= bell * z * inverse
            miss = below - level
            low, high = (value, high) if miss < 0 else (low, value)
            step = value - miss / (density - miss * slope / (2 * density))
            is_inside = low <= step <= high
            if abs(miss) < tolerance * level:
                value = step if is_inside else value
                break
            value = step if is_inside else (low + high) / 2
        out[row] = sign * value
