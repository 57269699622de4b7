"""Roots of values, whose noise depends less on their size than that of the values themselves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Root(NamedTuple):
    """y = sign(x) * ((|x| + knee)**(1 / degree) - knee**(1 / degree)), which maps the whole line onto itself.

    The knee keeps the slope finite at 0. Values have features on their last axis.
    """

    degree: int
    knees: Sequence[float]  # per feature; none, for knees of 0

    def _knee(self, like: Tensor) -> Tensor:
        return like.new_tensor(list(self.knees) or [0.0])

    def forward(self, x: Tensor) -> Tensor:
        if self.degree == 1:
            return x
        knee = self._knee(x)
        return (x.abs() + knee).pow_(1 / self.degree).sub_(knee.pow(1 / self.degree)).clamp_(min=0).copysign_(x)

    def inverse(self, y: Tensor) -> Tensor:
        if self.degree == 1:
            return y
        base = self._knee(y).pow(1 / self.degree)
        return (y.abs() + base).pow_(self.degree).sub_(base.pow(self.degree)).copysign_(y)

    def log_slope(self, x: Tensor) -> Tensor:
        """What turns the log-density of y into that of x."""
        if self.degree == 1:
            return torch.zeros_like(x)
        return (x.abs() + self._knee(x)).log_().mul_(1 / self.degree - 1).sub_(math.log(self.degree))

    def excess(self, mean: Tensor, deviation: Tensor, least: Tensor) -> Tensor:
        """E max(X - least, 0), for a Gaussian y. For any degree but 1, `least` must not be negative."""
        base = self._knee(mean).pow(1 / self.degree) if self.degree > 1 else 0
        centre, start = mean + base, self.forward(least) + base
        z = (start - centre) / deviation
        chance = torch.erfc(z * math.sqrt(0.5)) / 2
        edge = deviation * z.square().clamp_(max=1400).mul_(-0.5).exp_() / math.sqrt(2 * math.pi)
        # The moments of y + base above `start`, by integration by parts.
        earlier, moment = chance, centre * chance + edge
        for order in range(2, self.degree + 1):
            step = (order - 1) * deviation.square() * earlier + edge * start ** (order - 1)
            earlier, moment = moment, centre * moment + step
        return (moment - chance * start**self.degree).clamp_(min=0)
