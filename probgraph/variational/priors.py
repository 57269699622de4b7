"""The priors of a layer, and the posterior that they would have if EM's expected statistics were observed."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from probgraph._core.typing import Tensors
from probgraph._core.validation import check_choice
from probgraph.emissions import Emission
from probgraph.emissions.autoregressive import moment_matrices, residual_squares
from probgraph.variational.guide import Posterior

# For each sample site, in order: a distribution, or a function from the earlier sites' values to one.
Priors: TypeAlias = dict[str, Any | Callable[[Tensors], Any]]
_FLOOR = 0.05  # added to the concentration of each context's transitions, so that none is ever 0


class Beliefs(NamedTuple):
    """The settings of `VariationalHMM4G` of the same names."""

    concentration: float
    coupling: float
    prior_variance: float
    prior_strength: float


def transition_priors(beliefs: Beliefs, shape: torch.Size) -> Priors:
    base = torch.full(shape, beliefs.concentration, dtype=torch.float64)
    if len(base) == 1:
        return {"transition": dist.Dirichlet(base)}
    return {
        "shared_transition": dist.Dirichlet(base[0]),
        "transition": lambda sites: dist.Dirichlet(
            (beliefs.coupling * sites["shared_transition"] + _FLOOR).expand(shape)
        ),
    }


def transition_posterior(beliefs: Beliefs, counts: Tensor) -> Posterior:
    if len(counts) == 1:
        return {"transition": {"concentration": counts + beliefs.concentration}}
    # However much data a context has, it tells the shared row about as much as `coupling` observations.
    shared = beliefs.concentration + (counts / (1 + counts.sum(2, keepdim=True) / beliefs.coupling)).sum(0)
    own = counts + beliefs.coupling * shared / shared.sum(1, keepdim=True) + _FLOOR
    return {"shared_transition": {"concentration": shared}, "transition": {"concentration": own}}


class EmissionPrior:
    """A prior on an emission family's parameters. Subclass it, and name the subclass as the family's `prior`.

    As it stands it has no sample sites, and the parameters stay at EM's estimate.

    Parameters
    ----------
    family : Emission
        The family that names this class.
    beliefs : Beliefs
        The estimator's `concentration`, `coupling`, `prior_variance` and `prior_strength`.
    n_states : int
        Of the layer.
    constants : dict of tensors
        What the prior takes from the data, and any parameters that are not sampled. They are saved with the model.
    """

    def __init__(self, family: Any, beliefs: Beliefs, n_states: int, constants: Tensors) -> None:
        self.family, self.beliefs, self.n_states, self.constants = family, beliefs, n_states, constants

    def learn(self, parameters: Tensors, statistics: Tensor) -> Posterior:
        """Set the constants from EM's parameters and statistics, and give each site's starting posterior.

        That is {"concentration"} for a Dirichlet, or {"shape", "rate"} for a Gamma.
        """
        self.constants = parameters
        return {}

    def priors(self) -> Priors:
        """Each site's Pyro distribution, or a function from the earlier sites' values to one."""
        return {}

    def emission(self, sites: Tensors) -> Tensors:
        """The family's parameters from one value of each site."""
        return self.constants


class GammaPrior(EmissionPrior):
    """Exponential around each feature's mean count."""

    def learn(self, parameters: Tensors, statistics: Tensor) -> Posterior:
        mass, total = statistics
        self.constants = {"rate": mass.sum(0) / (total.sum(0) + 1)}
        return {"rate": {"shape": total + 1, "rate": mass + self.constants["rate"]}}

    def priors(self) -> Priors:
        return {"rate": dist.Gamma(1, self.constants["rate"].expand(self.n_states, -1))}

    def emission(self, sites: Tensors) -> Tensors:
        return {"rate": sites["rate"]}


class BetaPrior(EmissionPrior):
    """Written as a Dirichlet over 0 and 1."""

    def learn(self, parameters: Tensors, statistics: Tensor) -> Posterior:
        mass, ones = statistics
        self.constants = {"concentration": mass.new_full((*mass.shape, 2), self.beliefs.concentration)}
        counts = torch.stack([(mass - ones).clamp(min=0), ones], 2)
        return {"probability": {"concentration": counts + self.beliefs.concentration}}

    def priors(self) -> Priors:
        return {"probability": dist.Dirichlet(self.constants["concentration"])}

    def emission(self, sites: Tensors) -> Tensors:
        return {"probability": sites["probability"][..., 1].clamp(max=1 - 1e-15)}


class DirichletPrior(EmissionPrior):
    """A site per feature, since features differ in their number of categories."""

    def _sizes(self) -> dict[str, int]:
        sizes = self.constants["categories"].isfinite().sum(1).tolist()
        return {f"probability_{feature}": size for feature, size in enumerate(sizes)}

    def learn(self, parameters: Tensors, statistics: Tensor) -> Posterior:
        self.constants = {"categories": parameters["categories"]}
        columns = zip(self._sizes().items(), (statistics + self.beliefs.concentration).unbind(1), strict=True)
        return {site: {"concentration": counts[:, :size]} for (site, size), counts in columns}

    def priors(self) -> Priors:
        base = torch.tensor(self.beliefs.concentration, dtype=torch.float64)
        return {site: dist.Dirichlet(base.expand(self.n_states, size)) for site, size in self._sizes().items()}

    def emission(self, sites: Tensors) -> Tensors:
        width = self.constants["categories"].shape[1]
        columns = [pad(sites[site], (0, width - size)) for site, size in self._sizes().items()]
        return self.constants | {"probability": torch.stack(columns, 1)}


class NormalGammaPrior(EmissionPrior):
    """A regression per state and feature, with the sites `precision` [C, F] and `coefficients` [C, F, P].

    For a plain Gaussian, the one regressor is 1. Constants: the Gamma's `shape` and `rate` [F], and the
    coefficients' `centre` and `weight` [F, P], which is in observations.
    """

    def _regressions(self, parameters: Tensors, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """Each one's mass [C, F], and moments [C, F, P + 1, P + 1] of its regressors and then its value."""
        mass, first, second = statistics.permute(2, 1, 0)
        centred = torch.stack([mass, first, first, second], 2).unflatten(2, (2, 2))
        return mass, _uncentred(centred, parameters["mean"][..., None])

    def _constants(self, parameters: Tensors, mass: Tensor, moments: Tensor) -> Tensors:
        shape = torch.full_like(mass[0], self.beliefs.prior_strength / 2)
        # At the expected variance, a state's mean is as spread out as the data.
        weight = torch.full_like(moments[0, :, 0, 1:], self.beliefs.prior_variance)
        return {
            "shape": shape,
            "rate": shape * self.beliefs.prior_variance,
            "centre": torch.zeros_like(weight),
            "weight": weight,
        }

    def learn(self, parameters: Tensors, statistics: Tensor) -> Posterior:
        mass, moments = self._regressions(parameters, statistics)
        known = self.constants = self._constants(parameters, mass, moments)
        weight = self._weight(parameters)
        covariance = torch.linalg.inv(moments[..., :-1, :-1] + weight.diag_embed())
        loc = (covariance @ (moments[..., :-1, -1] + weight * known["centre"])[..., None])[..., 0]
        squares = residual_squares(moments, loc).clamp(min=0) + (weight * (loc - known["centre"]).square()).sum(2)
        return {
            "precision": {"shape": known["shape"] + mass / 2, "rate": known["rate"] + squares / 2},
            "coefficients": {"loc": loc, "root": torch.linalg.cholesky(covariance)},
        }

    def _weight(self, parameters: Tensors) -> Tensor:
        return self.constants["weight"]

    def _coefficients(self, sites: Tensors) -> Any:
        return dist.Normal(self.constants["centre"], (self.constants["weight"] * sites["precision"][..., None]).rsqrt())

    def priors(self) -> Priors:
        precision = dist.Gamma(self.constants["shape"].expand(self.n_states, -1), self.constants["rate"])
        return {"precision": precision, "coefficients": self._coefficients}

    def _variance(self, sites: Tensors) -> Tensor:
        return sites["precision"].reciprocal().clamp(min=self.family.min_variance)

    def emission(self, sites: Tensors) -> Tensors:
        return {"mean": sites["coefficients"][..., 0], "variance": self._variance(sites)}


def _uncentred(moments: Tensor, mean: Tensor) -> Tensor:
    """Moments of (1, x) from those of (1, x - mean)."""
    shift = torch.eye(moments.shape[-1], dtype=moments.dtype) + pad(mean[..., None], (0, mean.shape[-1], 1, 0))
    return shift @ moments @ shift.mT


class NormalWishartPrior(NormalGammaPrior):
    """Written as a regression of each feature on 1 and the earlier ones, which is the same distribution."""

    def _regressions(self, parameters: Tensors, statistics: Tensor) -> tuple[Tensor, Tensor]:
        n_features = parameters["mean"].shape[1]
        picks = torch.zeros(n_features, n_features + 1, n_features + 1, dtype=torch.float64)
        for feature, pick in enumerate(picks):
            pick.diagonal()[: feature + 1] = pick[-1, feature + 1] = 1
        moments = picks @ _uncentred(statistics, parameters["mean"])[:, None] @ picks.mT
        return moments[..., 0, 0], moments

    def _constants(self, parameters: Tensors, mass: Tensor, moments: Tensor) -> Tensors:
        known = super()._constants(parameters, mass, moments)
        known["weight"][:, 1:] = 2 * known["rate"][:, None]
        return known | {"shape": known["shape"] + torch.arange(mass.shape[1]) / 2}

    def emission(self, sites: Tensors) -> Tensors:
        intercepts, slopes = sites["coefficients"][..., :1], pad(sites["coefficients"][..., 1:], (0, 1))
        identity = torch.eye(slopes.shape[1], dtype=slopes.dtype)
        spread = torch.linalg.solve_triangular(identity - slopes.tril(-1), identity, upper=False)
        return {
            "mean": (spread @ intercepts)[..., 0],
            "covariance": spread * self._variance(sites)[:, None] @ spread.mT,
        }


class AutoregressionPrior(NormalGammaPrior):
    """The coefficients have EM's prior, and variances are relative to that around the shared regression."""

    def _regressions(self, parameters: Tensors, statistics: Tensor) -> tuple[Tensor, Tensor]:
        return statistics[..., 0], moment_matrices(statistics)

    def _constants(self, parameters: Tensors, mass: Tensor, moments: Tensor) -> Tensors:
        known = super()._constants(parameters, mass, moments)
        unit = (residual_squares(moments.sum(0), parameters["shared"]) + 1) / (mass.sum(0) + 1)
        return known | {
            "rate": known["rate"] * unit,
            "centre": parameters["shared"],
            "weight": self.family.precision(mass),
        }

    def _weight(self, parameters: Tensors) -> Tensor:
        return self.constants["weight"] * (parameters["variance"] + self.constants["rate"] / 10)[..., None]

    def _coefficients(self, sites: Tensors) -> Any:
        return dist.Normal(self.constants["centre"].expand(self.n_states, -1, -1), self.constants["weight"].rsqrt())

    def emission(self, sites: Tensors) -> Tensors:
        return {
            "coefficients": sites["coefficients"],
            "variance": self._variance(sites),
            "shared": self.constants["centre"],
        }


_BY_NAME: dict[str, type[EmissionPrior]] = {
    "normal_gamma": NormalGammaPrior,
    "normal_wishart": NormalWishartPrior,
    "autoregression": AutoregressionPrior,
    "gamma": GammaPrior,
    "beta": BetaPrior,
    "dirichlet": DirichletPrior,
}


def prior_class(family: Emission) -> type[EmissionPrior]:
    """The one that the family asks for."""
    if isinstance(family.prior, type) and issubclass(family.prior, EmissionPrior):
        return family.prior
    name = check_choice(f"{type(family).__name__}.prior", family.prior, (*_BY_NAME, None))
    return _BY_NAME.get(name, EmissionPrior)
