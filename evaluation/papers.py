"""The experiments of the HMM4G and DIAN papers, beside their published figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from probgraph import datasets
from probgraph._core.validation import check_choice
from probgraph.evaluation.baselines import BASELINES
from probgraph.evaluation.catalogue import SIZES, named
from probgraph.evaluation.comparison import compare
from probgraph.evaluation.methods import Direct, Method
from probgraph.evaluation.report import Comparison
from probgraph.evaluation.splits import graph_split
from probgraph.neural import DIAN, MODELS, real, synthetic

# Test MSE, from Table 2 of the HMM4G paper.
_HMM4G_PAPER = pd.DataFrame(
    {
        "Mean": [1.117, 0.482, 1.484, 0.843],
        "Linear": [0.952, 0.356, 1.499, 0.663],
        "DCRNN": [1.097, 0.478, 1.454, 0.679],
        "GCRN-GRU": [1.103, 0.477, 1.420, 0.680],
        "GCRN-LSTM": [1.097, 0.477, 1.453, 0.678],
        "GC-LSTM": [1.095, 0.475, 1.490, 0.677],
        "DyGrAE": [1.102, 0.480, 1.426, 0.621],
        "EvolveGCN-H": [1.137, 0.481, 1.446, 0.779],
        "EvolveGCN-O": [1.135, 0.484, 1.469, 0.807],
        "A3T-GCN": [1.078, 0.477, 1.494, 0.618],
        "T-GCN": [1.083, 0.478, 1.515, 0.616],
        "MPNN-LSTM": [1.125, 0.482, 1.580, 0.856],
        "DynGESN": [0.907, 0.300, 1.528, 0.610],
        "HMM4G": [0.939, 0.333, 1.769, 0.542],
    },
    ["chickenpox", "tennis", "pedalme", "wikimaths"],
)
# Test RMSE, from Tables 3 and 4 of the DIAN paper.
_DIAN_PAPER = pd.DataFrame(
    {
        "Structural-RNN": [1.56, 0.20, 0.41, 0.045, 55.85],
        "Simple-RNN": [5.39, 0.53, 0.54, 0.049, 58.75],
        "Structural-FF": [2.21, 0.63, 1.19, 0.067, 65.91],
        "Simple-FF": [5.64, 1.46, 1.44, 0.063, 71.4],
        "GAT": [4.36, 0.60, 1.23, 0.061, 251.51],
        "RNNGAT": [1.21, 0.25, 0.4, 0.055, 245.95],
        "DIAN": [0.51, 0.17, 0.23, 0.028, 38.86],
        "DIAN-rec": [0.90, 0.16, 0.24, 0.046, 55.65],
        "DIAN-trans": [5.39, 0.29, 0.35, 0.055, 347.87],
    },
    [*synthetic.TASKS, "energy", "traffic"],
)
STUDIES = (*_HMM4G_PAPER.index, "synthetic", *_DIAN_PAPER.index, "sensitivity")
_OTHER_DATA = " The paper's figures are for its own data, which is not this: compare ratios within a column."


def _dian_settings(study: str, grid: str) -> dict[str, Any]:
    """The same for every model. The full size is the paper's."""
    epochs = {"full": 100, "small": 40, "quick": 2}[grid]
    if study in synthetic.TASKS:
        return {"hidden": 5, "learning_rate": 0.03, "max_epochs": epochs}
    return {"hidden": 128 if grid == "full" else 32, "truncation": 20, "batch_size": 64, "max_epochs": epochs}


def _dian_study(study: str, methods: dict[str, Method], **options: Any) -> Comparison:
    if study in synthetic.TASKS:
        groups = [[examples.graph] for examples in synthetic.splits(study)]
    else:
        groups = real.energy() if study == "energy" else real.traffic()
    graph, split = graph_split(*groups)
    return compare(graph, methods, split=split, horizon=6 if study == "traffic" else 1, **options)


def reproduce(
    study: str, models: Sequence[str] | None = None, *, grid: str = "full", n_seeds: int | None = None, **options: Any
) -> list[Comparison]:
    """One comparison per table. Seeds default to the paper's; other options are those of `compare`."""
    check_choice("study", study, STUDIES)
    check_choice("grid", grid, SIZES)
    if study == "synthetic":
        return [
            part for task in synthetic.TASKS for part in reproduce(task, models, grid=grid, n_seeds=n_seeds, **options)
        ]
    options["n_seeds"] = (
        n_seeds if n_seeds is not None else 1 if grid == "quick" else 10 if study in _HMM4G_PAPER.index else 4
    )
    if study == "sensitivity":
        return [_sensitivity(*setting, grid, options) for setting in _SENSITIVITY]
    if study in _HMM4G_PAPER.index:
        names = models or [*_HMM4G_PAPER.columns, "HMM4G-ridge", "HMM4G-best"]
        result = compare(datasets.load(study), list(names), grid=grid, **options)
        return [
            replace(result, table=result.table.assign(paper_mse=_HMM4G_PAPER.T[study]), title=f"{study}, {grid} grid")
        ]
    methods = dict(named(name, grid) for name in models or list(_DIAN_PAPER.columns))
    settings, rates = _dian_settings(study, grid), {"learning_rate": [0.003, 0.01, 0.03]} if grid == "full" else {}
    methods |= {name: Direct(MODELS[name](**settings), dict(rates)) for name in methods if name in _DIAN_PAPER.columns}
    result = _dian_study(study, {name: method for name, method in methods.items() if name not in BASELINES}, **options)
    table = result.table.assign(paper_rmse=_DIAN_PAPER.T[study])
    return [replace(result, table=table, title=f"{study}, {grid} grid", note=result.note + _OTHER_DATA)]


_SENSITIVITY = [
    ("dynamic_noise", "heads", (1, 2, 4, 8)),
    ("noise_time_shifted", "heads", (1, 2, 4, 8)),
    ("energy", "hidden", (16, 32, 64, 128)),
]


def _sensitivity(study: str, setting: str, values: Sequence[int], grid: str, options: dict[str, Any]) -> Comparison:
    settings = _dian_settings(study, grid)
    methods: dict[str, Method] = {
        f"DIAN, {setting}={value}": Direct(DIAN().set_params(**settings | {setting: value})) for value in values
    }
    return replace(_dian_study(study, methods, **options), title=f"{study}, by {setting}, {grid} grid")
