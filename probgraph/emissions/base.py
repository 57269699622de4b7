"""What a model needs from an emission family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from probgraph._core.tensors import is_observed
from probgraph._core.typing import Tensors
from probgraph.emissions.scores import crps_from_draws, mixture_crps_from_draws

UNUSED = 1e-10  # a state with less posterior mass than this keeps its parameters
LARGEST_COUNT = 2**40
_DRAWS_PER_STATE = 2000
_DRAWS_PER_ROW = 200
_DEPENDS_ON = {
    "fused_as": ("log_density", "statistics", "mean", "deviation"),
    "prior": ("statistics", "update"),
    "has_latent": ("log_density", "cdf", "sample", "draw"),
}


class Emission(ABC):
    """The distribution of a node's values given its state.

    A family holds settings only. Its parameters are a dict of float64 tensors, passed in and returned. Below, M counts
    node-steps, C states and F features, and `x` is [M, F] float64, with NaN where missing.

    `start`, `log_density`, `statistics` and `update` are enough to fit, embed and score. `mean`, `cdf` and `sample`
    add prediction. A family that defines `with_regressors` can have lags and seasons: each method that takes
    `**inputs` then receives `regressors` [M, F, P], and `stretch` [M, F], the factor by which a gap in the past widens
    the prediction. Other families are never passed any inputs, and need not declare them.

    Attributes
    ----------
    standardised : bool
        Whether the family sees values centred and scaled.
    discrete : bool
        Whether values are whole numbers with independent features, which EM handles much faster.
    unordered : bool
        Whether values are discrete and only name categories; see `categories`.
    stateless : tuple of str
        The parameters that do not have the states on their first axis.
    fused_as : {"quadratic", "linear", None}
        The form in which the kernels evaluate the density themselves, from `kernel_table`. A subclass that redefines
        the density loses it, unless it sets it again.
    prior : str, EmissionPrior subclass or None
        What `VariationalHMM4G` puts on the parameters. A subclass that redefines `statistics` or `update` loses it,
        unless it sets it again.

    Examples
    --------
    >>> class Rare(pg.emissions.Poisson):
    ...     def start(self, sample, n_states, rng):
    ...         return {"rate": super().start(sample, n_states, rng)["rate"] / 10}
    >>> graph = pg.TemporalGraph(np.random.default_rng(0).poisson(2, (30, 4)))
    >>> pg.HMM4G(2, 1, emission=Rare()).fit(graph).emission_[0]["rate"].shape
    (2, 1)
    """

    standardised: ClassVar[bool] = False
    discrete: ClassVar[bool] = False
    unordered: ClassVar[bool] = False
    stateless: ClassVar[tuple[str, ...]] = ()
    fused_as: ClassVar[str | None] = None
    prior: ClassVar[str | type | None] = None
    has_latent: ClassVar[bool | None] = None  # whether a value is a function of one Gaussian; see `Gaussian.location`

    def __init_subclass__(cls) -> None:
        # Each of these is a claim about particular methods, so it cannot be inherited past a change to them.
        for claim, methods in _DEPENDS_ON.items():
            nearest = next(base for base in cls.__mro__ if vars(base).keys() & {claim, *methods})
            if claim not in vars(nearest):
                setattr(cls, claim, None)
        cls.discrete = cls.discrete or cls.unordered

    @abstractmethod
    def start(self, sample: Tensor, n_states: int, rng: np.random.Generator) -> Tensors:
        """Choose parameters to begin EM from.

        Parameters
        ----------
        sample : tensor of shape (M, F)
            Some rows of the training values, on the CPU.
        n_states : int
            C.
        rng : numpy.random.Generator
            The only source of randomness to use.

        Returns
        -------
        dict of tensors
            In float64, with the states on the first axis of all but the `stateless`.
        """

    @abstractmethod
    def log_density(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        """Evaluate each state's density.

        Parameters
        ----------
        parameters : dict of tensors
            As `start` or `update` gave them.
        x : tensor of shape (M, F)
            Values, with NaN where missing.
        **inputs : tensors
            See the class.

        Returns
        -------
        tensor of shape (M, C, F)
            The log of p(feature | state, earlier features). Entries of missing values are ignored.
        """

    @abstractmethod
    def statistics(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """Sum what `update` needs over the rows, so that blocks and ranks can add theirs.

        Parameters
        ----------
        parameters : dict of tensors
            As `start` or `update` gave them.
        x : tensor of shape (M, F)
            Values, with NaN where missing.
        weights : tensor of shape (M, C)
            Each row's share in each state.
        **inputs : tensors
            See the class.

        Returns
        -------
        tensor
            Of any one shape.
        """

    @abstractmethod
    def update(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        """Take the M-step.

        Parameters
        ----------
        parameters : dict of tensors
            As `start` or `update` gave them.
        statistics : tensor
            The sum of `statistics` over all rows.

        Returns
        -------
        dict of tensors
            The parameters that are best for these statistics.
        """

    def mean(self, parameters: Tensors, **inputs: Tensor) -> Tensor:
        """Give each state's expected values.

        Parameters
        ----------
        parameters : dict of tensors
            As `start` or `update` gave them.
        **inputs : tensors
            See the class.

        Returns
        -------
        tensor of shape (C, F), or (M, C, F) with inputs
            The means.
        """
        raise self._undefined("mean", "to predict, forecast or impute")

    def cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        """Evaluate each state's distribution function.

        Parameters
        ----------
        parameters : dict of tensors
            As `start` or `update` gave them.
        x : tensor of shape (M, F)
            Values, with NaN where missing.
        **inputs : tensors
            See the class.

        Returns
        -------
        tensor of shape (M, C, F)
            P(feature <= x | state).
        """
        raise self._undefined("cdf", "for quantiles and anomalies")

    def sample(self, parameters: Tensors, states: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        """Draw from the given states.

        Parameters
        ----------
        parameters : dict of tensors
            As `start` or `update` gave them.
        states : integer tensor of shape (M,)
            Each row's state.
        generator : torch.Generator
            The only source of randomness to use.
        **inputs : tensors
            See the class.

        Returns
        -------
        tensor of shape (M, F)
            One draw per row.
        """
        raise self._undefined("sample", "to sample or forecast")

    def with_regressors(self, names: Sequence[str]) -> "Emission":
        """Agree to take lags and seasons.

        Parameters
        ----------
        names : list of str
            Of the P regressors. The first is the constant 1.

        Returns
        -------
        Emission
            This family, set up for inputs with these regressors.
        """
        raise ValueError(
            "lags and season need emission='gaussian' or 'counts', as covariates do, or a family that defines "
            f"with_regressors(), which {type(self).__name__} does not."
        )

    def categories(self, parameters: Tensors) -> Tensor:
        """[F, K]: the values that each feature of an `unordered` family can take, padded with infinity."""
        if "categories" not in parameters:
            raise self._undefined("categories", "to impute or find anomalies, since it is unordered")
        return parameters["categories"]

    def kernel_table(self, parameters: Tensors) -> Tensor:
        """The density in the form that `fused_as` names, as a differentiable function of the parameters."""
        raise self._undefined("kernel_table", "since it sets fused_as")

    def invalid(self, parameters: Tensors | None, x: Tensor) -> tuple[Tensor, str] | None:
        """Where `x` [..., F] is outside the support, and the rule it breaks. No parameters exist before a fit."""
        if not self.discrete:
            return None
        return (x < 0) | (x >= LARGEST_COUNT) | (x.frac() > 0), "this emission takes whole numbers from 0 up"

    def anchored(self, parameters: Tensors, statistics: Tensor) -> Tensors:
        """The parameters with a prior that is centred on the data. Called once, before the first M-step."""
        return parameters

    def log_prior(self, parameters: Tensors) -> Tensor | float:
        """Whatever `update` maximises beside the expected log-likelihood."""
        return 0.0

    def n_parameters(self, parameters: Tensors) -> int:
        """How many are free, for AIC and BIC."""
        return sum(value.numel() for value in parameters.values())

    def describe(self, parameters: Tensors, centre: Tensor, spread: Tensor) -> Tensors:
        """The parameters as `emission_` shows them, for data that was standardised by `centre` and `spread` [F]."""
        return parameters

    def select_states(self, parameters: Tensors, states: Tensor) -> Tensors:
        """The parameters of just those `states`, in that order."""
        return {name: value if name in self.stateless else value[states] for name, value in parameters.items()}

    def merge_states(self, parts: Sequence[Tensors], merge: Callable[[list[Tensor]], Tensor]) -> Tensors:
        """One set of parameters from several, with `merge` applied to those that belong to states."""
        return {
            name: value if name in self.stateless else merge([part[name] for part in parts])
            for name, value in parts[0].items()
        }

    def conditional_cdf(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        """`cdf` given the earlier features too. Only a family with dependent features need define it."""
        return self.cdf(parameters, x, **inputs)

    def conditional_mean(self, parameters: Tensors, x: Tensor, **inputs: Tensor) -> Tensor:
        """`mean` given the observed features too. Only a family with dependent features need define it."""
        return self.mean(parameters, **inputs)

    def draw(self, parameters: Tensors, weights: Tensor, generator: torch.Generator, **inputs: Tensor) -> Tensor:
        """[M, F]: one draw from each mixture of states `weights` [M, C]."""
        chance = torch.rand(len(weights), 1, generator=generator, dtype=weights.dtype, device=weights.device)
        states = torch.searchsorted(weights.cumsum(1), chance)[:, 0].clamp_(max=weights.shape[1] - 1)
        return self.sample(parameters, states, generator, **inputs)

    def crps(self, parameters: Tensors, x: Tensor, weights: Tensor, **inputs: Tensor) -> Tensor:
        """[M, F]: the continuous ranked probability score of `x` under each mixture, estimated from seeded draws."""
        generator = torch.Generator(x.device).manual_seed(0)
        if inputs:  # so every row has distributions of its own
            draws = [self.draw(parameters, weights, generator, **inputs) for _ in range(_DRAWS_PER_ROW)]
            return crps_from_draws(torch.stack(draws), x)
        n_states = weights.shape[1]
        states = torch.arange(n_states, device=x.device).repeat_interleave(_DRAWS_PER_STATE)
        by_state = self.sample(parameters, states, generator).unflatten(0, (n_states, -1))
        return mixture_crps_from_draws(by_state, weights, x)

    def _undefined(self, method: str, purpose: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must define {method}() {purpose}.")


def log_terms(family: Emission, parameters: Tensors, x: Tensor, inputs: Tensors) -> Tensor:
    """The family's `log_density` [M, C, F], with 0 for missing values."""
    terms = family.log_density(parameters, x, **inputs)
    if terms.ndim != 3 or (len(terms), terms.shape[2]) != x.shape:
        raise ValueError(f"{type(family).__name__}.log_density must return [M, C, F], not {list(terms.shape)}.")
    return terms.masked_fill(x.isnan()[:, None], 0)


def weighted_sums(x: Tensor, weights: Tensor) -> Tensor:
    """[2, C, F]: each state's mass of observed values, and their weighted sum."""
    return weights.T @ torch.stack([is_observed(x).to(x.dtype), x.nan_to_num(0)])
