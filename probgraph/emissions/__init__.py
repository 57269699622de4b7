"""Emission families: the distribution of a node's values given its state. Subclass any of them to add one."""

from probgraph.emissions.autoregressive import Autoregressive
from probgraph.emissions.base import Emission
from probgraph.emissions.bernoulli import Bernoulli
from probgraph.emissions.categorical import Categorical
from probgraph.emissions.full_gaussian import FullGaussian
from probgraph.emissions.gaussian import Gaussian
from probgraph.emissions.poisson import Poisson
from probgraph.emissions.tracked import Counts, Tracked

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Categorical",
    "Counts",
    "Emission",
    "FullGaussian",
    "Gaussian",
    "Poisson",
    "Tracked",
]
