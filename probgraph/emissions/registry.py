"""The built-in families, by the names that users and saved files know them by."""

from probgraph.emissions.autoregressive import Autoregressive
from probgraph.emissions.base import Emission
from probgraph.emissions.bernoulli import Bernoulli
from probgraph.emissions.categorical import Categorical
from probgraph.emissions.full_gaussian import FullGaussian
from probgraph.emissions.gaussian import Gaussian
from probgraph.emissions.poisson import Poisson

NAMES = ("gaussian", "full_gaussian", "poisson", "bernoulli", "categorical")
CLASSES: dict[str, type[Emission]] = dict(
    zip(NAMES, (Gaussian, FullGaussian, Poisson, Bernoulli, Categorical), strict=True)
)
CLASSES["autoregressive"] = Autoregressive


def built_in(name: str, pseudocount: float, min_variance: float, n_regressors: int, shrinkage: float) -> Emission:
    return {
        "gaussian": Autoregressive(min_variance, n_regressors, shrinkage) if n_regressors else Gaussian(min_variance),
        "full_gaussian": FullGaussian(min_variance),
        "poisson": Poisson(),
        "bernoulli": Bernoulli(pseudocount),
        "categorical": Categorical(pseudocount),
    }[name]
