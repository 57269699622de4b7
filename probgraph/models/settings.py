"""The estimators' settings and defaults. The estimators inherit them, and the command line makes options of them.

Import nothing heavy here: `probgraph --help` reads this file.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeVar

from probgraph._core.choices import CONTEXTS, EMBEDDINGS, EMISSIONS, PRECISIONS, SCALES

if TYPE_CHECKING:
    from probgraph.emissions import Emission

Value = TypeVar("Value")
_NONNEGATIVE = "Whether predictions stop at 0 for a feature that was never negative."


def setting(default: Value, description: str, choices: Sequence[str] = (), *, after_fit: bool = False) -> Value:
    """A dataclass field with a line of help. One marked `after_fit` may also be changed on a fitted model."""
    return field(default=default, metadata={"description": description, "choices": choices, "after_fit": after_fit})


@dataclass(eq=False, repr=False, kw_only=True)
class CommonSettings:
    """What every estimator takes, and no search chooses."""

    embedding: str = setting("unibigram", "What each layer adds to the embedding.", EMBEDDINGS, after_fit=True)
    use_weights: bool = setting(True, "Whether edge weights shape the context and the neighbours' lags.")
    memory: Sequence[float] = setting((), "Decays of averages of past states, for the embedding.", after_fit=True)
    dtype: str = setting("float32", "Precision; the higher runs on the CPU only.", PRECISIONS)
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", after_fit=True)
    max_gigabytes: float | None = setting(None, "About how much to hold in memory at once.", after_fit=True)
    random_state: int | None = setting(0, "Seed of the starting parameters.")
    verbose: bool | None = setting(None, "Whether to show progress; by default, on a terminal.")


@dataclass(eq=False, repr=False)
class HMM4GSettings(CommonSettings):
    """The settings of `HMM4G`."""

    n_states: int = setting(10, "Hidden states per layer.")
    n_layers: int = setting(3, "Depth of the stack.")
    _: KW_ONLY
    max_iter: int = setting(40, "Most EM iterations per layer.")
    tol: float = setting(1e-4, "A layer stops when its objective per observed node-step gains less than this.")
    emission: "str | Emission | type[Emission]" = setting("gaussian", "The family of each state's values.", EMISSIONS)
    context: str = setting("lagged", "Whether neighbours are read at the previous step or the same one.", CONTEXTS)
    scale: str = setting("pooled", "Whether features are standardised over all nodes or for each.", SCALES)
    lags: int = setting(0, "Past values in each state's mean.")
    season: float | Sequence[float] | None = setting(None, "A period in steps, or several.")
    root: int | None = setting(None, "With lags, the root of the values to model; by default 2 for counts, else 1.")
    nonnegative: bool = setting(True, _NONNEGATIVE)
    decays: Sequence[float] = setting((0.7, 0.9, 0.98), "With lags, decays of averages of the past in the mean.")
    shrinkage: float = setting(100.0, "How hard all states are pulled towards the same slopes.")
    pseudocount: float = setting(0.1, "Prior count added to each initial, transition and category probability.")
    min_variance: float = setting(1e-6, "Floor of a state's variance, as a fraction of the feature's.")


@dataclass(eq=False, repr=False)
class AutoSettings(CommonSettings):
    """The settings of `AutoHMM4G`."""

    season: float | Sequence[float] | None = setting(None, "A period in steps, or several, that the model must use.")
    _: KW_ONLY
    validation: float = setting(0.2, "The share of the values held out to choose settings on.")
    lookahead: int = setting(4, "Settings are chosen by forecasts of up to this many steps.")
    nonnegative: bool = setting(True, _NONNEGATIVE)


@dataclass(eq=False, repr=False, kw_only=True)
class VariationalSettings(HMM4GSettings):
    """The settings of `VariationalHMM4G`."""

    concentration: float = setting(0.5, "Of the Dirichlet prior on transitions and categories, per entry.")
    coupling: float = setting(5.0, "How many observations pull each context's transitions towards the shared ones.")
    prior_variance: float = setting(0.1, "The expected variance of a Gaussian state, as a share of the data's.")
    prior_strength: float = setting(3.0, "How many observations that expectation is worth.")
    n_steps: int = setting(200, "Gradient steps per layer.")
    batch_size: int = setting(256, "Nodes per gradient step.")
    learning_rate: float = setting(0.3, "The first step size, in posterior standard deviations.")
    n_draws: int = setting(32, "Draws from the posterior that results average over.")


@dataclass(eq=False, repr=False)
class LinkSettings(HMM4GSettings):
    """The settings of `LinkHMM4G`."""

    n_states: int = setting(8, "Hidden states per layer.")
    n_layers: int = setting(1, "Depth of the stack.")
    _: KW_ONLY
    directed: bool | None = setting(None, "Whether edges run one way; by default, unless each has its reverse.")
    n_positions: int = setting(192, "The most values in the embedding's position block.")
    embedding: str = setting("unigram", "What each layer adds to the embedding.", EMBEDDINGS, after_fit=True)
