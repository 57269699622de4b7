"""The approximate posterior: independent factors of the conjugate families.

Each factor's parameters start at 0 and count standard deviations from its start, so that one learning rate suits
a posterior of any width.
"""

from collections.abc import Iterator
from typing import TypeAlias

import pyro
import torch
from pyro.distributions import Delta
from torch import Tensor, nn
from torch.distributions import Dirichlet, Distribution, Gamma, MultivariateNormal

from probgraph._core.typing import Tensors

# For each sample site: {concentration}, {shape, rate}, or {loc, root}.
Posterior: TypeAlias = dict[str, Tensors]
_TINY = 1e-200  # a draw that underflowed would have no finite density


class _Factor(nn.Module):
    def __init__(self, start: Tensors, shifts: torch.Size, spreads: torch.Size) -> None:
        super().__init__()
        self.start = start
        self.shift, self.spread = (nn.Parameter(torch.zeros(size, dtype=torch.float64)) for size in (shifts, spreads))

    def current(self) -> Tensors:
        raise NotImplementedError

    def distribution(self, parameters: Tensors, earlier: Tensors) -> Distribution:
        raise NotImplementedError

    def draw(self, parameters: Tensors, earlier: Tensors, shape: tuple[int, ...]) -> Tensor:
        return self.distribution(parameters, earlier).rsample(shape).clamp(min=_TINY)


class _Simplex(_Factor):
    def __init__(self, start: Tensors) -> None:
        super().__init__(start, start["concentration"].shape, start["concentration"][..., :1].shape)

    def current(self) -> Tensors:
        start = self.start["concentration"]
        return {"concentration": start * (self.shift / (1 + start).sqrt() + self.spread).exp()}

    def distribution(self, parameters: Tensors, earlier: Tensors) -> Distribution:
        return Dirichlet(parameters["concentration"], validate_args=False)

    def draw(self, parameters: Tensors, earlier: Tensors, shape: tuple[int, ...]) -> Tensor:
        # Through gamma variables, whose gradients stay accurate in the corners of the simplex.
        masses = Gamma(parameters["concentration"], 1, validate_args=False).rsample(shape).clamp(min=_TINY)
        return masses / masses.sum(-1, keepdim=True)


class _Positive(_Factor):
    def __init__(self, start: Tensors) -> None:
        super().__init__(start, start["shape"].shape, start["shape"].shape)

    def current(self) -> Tensors:
        shape, rate = self.start["shape"], self.start["rate"]
        return {
            "shape": shape * self.spread.exp(),
            "rate": rate * (self.spread - self.shift / (1 + shape).sqrt()).exp(),
        }

    def distribution(self, parameters: Tensors, earlier: Tensors) -> Distribution:
        return Gamma(parameters["shape"], parameters["rate"], validate_args=False)


class _Coefficients(_Factor):
    """Gaussian given the site "precision", with covariance root root' / precision."""

    def __init__(self, start: Tensors, precision: Tensors) -> None:
        super().__init__(start, start["loc"].shape, start["loc"].shape)
        self.unit = start["root"] * (precision["rate"] / precision["shape"]).sqrt()[..., None, None]

    def current(self) -> Tensors:
        loc = self.start["loc"] + (self.unit * self.shift[..., None, :]).sum(-1)
        return {"loc": loc, "root": self.start["root"] * self.spread.exp()[..., None, :]}

    def distribution(self, parameters: Tensors, earlier: Tensors) -> Distribution:
        root = parameters["root"] * earlier["precision"].rsqrt()[..., None, None]
        return MultivariateNormal(parameters["loc"], scale_tril=root, validate_args=False)

    def draw(self, parameters: Tensors, earlier: Tensors, shape: tuple[int, ...]) -> Tensor:
        noise = torch.randn(*shape, *parameters["loc"].shape, dtype=torch.float64)
        spread = torch.einsum("cfij,...cfj->...cfi", parameters["root"], noise)
        return parameters["loc"] + spread * earlier["precision"].rsqrt()[..., None]


class LayerGuide(nn.Module):
    """A Pyro guide for `LayerModel`. Its parameters are its own: give `parameters()` to a torch optimiser."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__()
        self._factors: dict[str, _Factor] = {}
        for site, start in sorted(posterior.items(), key=lambda item: ("loc" in item[1], item[0])):
            if "loc" in start:
                self._factors[site] = _Coefficients(start, posterior["precision"])
            else:
                self._factors[site] = _Positive(start) if "rate" in start else _Simplex(start)
            self.add_module(site, self._factors[site])

    def _drawn(self, values: Tensors, shape: tuple[int, ...]) -> Iterator[tuple[str, _Factor, Tensors]]:
        for site, factor in self._factors.items():
            parameters = factor.current()
            values[site] = factor.draw(parameters, values, shape)
            yield site, factor, parameters

    def forward(self, minibatch: Tensor | None = None) -> Tensors:
        values: Tensors = {}
        for site, factor, parameters in self._drawn(values, ()):
            # The density's own gradient averages 0; without it, the noise vanishes as the guide becomes exact.
            frozen = factor.distribution({name: value.detach() for name, value in parameters.items()}, values)
            value = values[site]
            pyro.sample(site, Delta(value, frozen.log_prob(value).sum(), value.ndim, validate_args=False))
        return values

    @torch.no_grad()
    def sample(self, n_draws: int) -> Tensors:
        """Each site's draws, [n_draws, ...], from torch's generator."""
        values: Tensors = {}
        return {site: values[site] for site, _, _ in self._drawn(values, (n_draws,))}

    @torch.no_grad()
    def posterior(self) -> Posterior:
        return {site: factor.current() for site, factor in self._factors.items()}
