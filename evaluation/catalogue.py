"""The methods that can be asked for by name, each with a full, a small and a quick grid."""

import re
from typing import Any

from probgraph._core.validation import check_choice
from probgraph.evaluation.baselines import BASELINES
from probgraph.evaluation.methods import Direct, Either, Grid, Method, WithReadout
from probgraph.evaluation.splits import Task
from probgraph.evaluation.stacking import Stacked
from probgraph.models.auto import AutoHMM4G
from probgraph.models.auto_search import Settings
from probgraph.models.hmm4g import HMM4G
from probgraph.neural import DIAN, MODELS, DynGESN
from probgraph.preprocessing.seasonality import strongest_period
from probgraph.variational import VariationalHMM4G

SIZES = ("full", "small", "quick")
# The full grids are Table 1 of the HMM4G paper.
_STACKS: dict[str, Grid] = {
    "full": {"n_layers": [1, 2, 3, 4, 5], "max_iter": [10, 20, 40], "n_states": [5, 10]},
    "small": {"n_layers": [1, 3], "max_iter": [20], "n_states": [5, 10]},
    "quick": {"n_layers": [2], "max_iter": [20], "n_states": [10]},
}
_MLPS: dict[str, Grid] = {
    "full": {
        "layers": [1, 2, 3],
        "learning_rate": [1e-3, 1e-2],
        "weight_decay": [0, 5e-4, 5e-3],
        "hidden": [4, 8, 32, 64, 128],
    },
    "small": {"layers": [1], "learning_rate": [1e-3, 1e-2], "weight_decay": [5e-4, 5e-3], "hidden": [32]},
    "quick": {"max_epochs": [50]},
}
_NETWORKS: dict[str, Grid] = {
    "full": {"hidden": [16, 32, 64], "learning_rate": [3e-3, 1e-2], "weight_decay": [0, 1e-3]},
    "small": [{"hidden": [32]}, {"hidden": [16], "weight_decay": [1e-3]}],
    "quick": {"max_epochs": [10]},
}
_RESERVOIRS: dict[str, Grid] = {
    "full": {"leak": [0.1, 0.3, 0.6, 1], "input_scale": [0.15, 0.5, 1.5], "hidden": [32, 128], "n_layers": [1, 2]},
    "small": {"leak": [0.1, 0.3, 0.6], "input_scale": [0.15, 0.5]},
    "quick": {},
}


class _Seasonal(Direct):
    """Also tries each setting with the cycle that the training data shows, if any."""

    def candidates(self, task: Task) -> list[list[Settings]]:
        plain = super().candidates(task)
        period = strongest_period(task.training.x)
        if not period:
            return plain
        return plain + [[settings | {"season": period} for settings in group] for group in plain]


def _best(size: str) -> Method:
    """The probabilistic pipelines that do best. The quick size keeps the first value of each setting."""

    def cut(grid: dict[str, Any]) -> Grid:
        return {name: values[:1] for name, values in grid.items()} if size == "quick" else grid

    regressions = {"n_states": [8, 4, 16], "lags": [2, 1, 4], "n_layers": [1, 2], "shrinkage": [400]}
    stacks = {"n_states": [10, 16], "read_values": [True, False]}
    return Either({"autoregressive": _Seasonal(HMM4G(), cut(regressions)), "stacked": Stacked(cut(stacks))})


def _catalogue(size: str) -> dict[str, Method]:
    paper = HMM4G(context="concurrent", use_weights=False, tol=0)
    stacks: dict[str, Method] = {
        "HMM4G": WithReadout(paper, _STACKS[size], _MLPS[size]),
        "HMM4G-ridge": WithReadout(HMM4G(), _STACKS["quick" if size == "quick" else "full"]),
        "HMM4G-best": _best(size),
        "AutoHMM4G": Direct(AutoHMM4G()),
        "VariationalHMM4G": WithReadout(VariationalHMM4G()),
    }
    networks: dict[str, Method] = {
        name: Direct(kind(), _RESERVOIRS[size] if kind is DynGESN else _NETWORKS[size]) for name, kind in MODELS.items()
    }
    networks["DIAN-paper"] = Direct(DIAN.paper(), _NETWORKS["quick"] if size == "quick" else {})
    return BASELINES | stacks | networks


def letters_and_digits(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def named(name: str, size: str) -> tuple[str, Method]:
    """The proper name and the method. Letter case and punctuation do not matter."""
    catalogue = _catalogue(check_choice("grid", size, SIZES))
    for known, method in catalogue.items():
        if letters_and_digits(known) == letters_and_digits(name):
            return known, method
    raise ValueError(f"There is no model {name!r}. The names are {', '.join(catalogue)}.")
