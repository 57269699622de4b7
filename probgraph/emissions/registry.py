"""The built-in families, by the names that users and saved files know them by."""

import inspect
from typing import Any

from probgraph.emissions.autoregressive import Autoregressive
from probgraph.emissions.base import Emission
from probgraph.emissions.bernoulli import Bernoulli
from probgraph.emissions.categorical import Categorical
from probgraph.emissions.full_gaussian import FullGaussian
from probgraph.emissions.gaussian import Gaussian
from probgraph.emissions.poisson import Poisson
from probgraph.emissions.tracked import Counts, Tracked

CLASSES: dict[str, type[Emission]] = {
    "gaussian": Gaussian,
    "full_gaussian": FullGaussian,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "autoregressive": Autoregressive,
    "tracked": Tracked,
    "counts": Counts,
}


def built_in(name: str, settings: dict[str, Any]) -> Emission:
    """The family of that name, with those of the estimator's `settings` that it takes."""
    taken = inspect.signature(CLASSES[name]).parameters
    return CLASSES[name](**{setting: float(value) for setting, value in settings.items() if setting in taken})
