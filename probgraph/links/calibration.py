"""Tail probabilities that stay honest when real data varies more than a model allows."""

import numpy as np

from probgraph._core.typing import Array

_BINS, _BINS_PER_UNIT = 4096, 512  # of log(1 + surprise)
_PEAKS = 20  # the largest earlier surprises, whose spread says how to go on beyond them
_PRIOR_PEAKS = 2  # how many peaks the model's own word is worth


class Calibration:
    """Judges each surprise against those of all earlier steps.

    A surprise is minus the logarithm of a model's tail probability, so it is exponential with mean 1 if the model is
    right. Among the earlier ones, its rank is its tail. Beyond the largest of them, the tail is that of an exponential
    whose mean is learned from those, starting from 1. It is never less than the model's own, so that a calm start does
    not make the next steps look wild.
    """

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS)
        self._largest = np.zeros(1)  # sorted; the first is the threshold that the peaks exceed

    def advance(self, surprises: Array) -> Array:
        """The tail probabilities of one step's surprises, which then join the earlier ones."""
        bins = (np.log1p(surprises) * _BINS_PER_UNIT).clip(0, _BINS - 1).astype(int)
        n_earlier, threshold, peaks = self._counts.sum(), self._largest[0], self._largest[1:]
        by_rank = (self._counts[::-1].cumsum()[::-1][bins] + 1) / (n_earlier + 1)
        excess = (surprises - threshold).clip(0) / ((peaks - threshold).sum() + _PRIOR_PEAKS)
        beyond = (len(peaks) + 1) / (n_earlier + 1) * (1 + excess) ** -(len(peaks) + _PRIOR_PEAKS)
        tails = np.where(surprises > threshold, np.maximum(beyond, np.exp(-surprises)), by_rank)

        self._counts += np.bincount(bins, minlength=_BINS)
        self._largest = np.sort(np.concatenate([self._largest, surprises[surprises >= threshold]]))[-_PEAKS - 1 :]
        return tails
