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
from probgraph.evaluation.methods import Direct, Grid, Method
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
_PAPERS_DIAN = "DIAN-paper"  # `DIAN.paper()`, whose published figures are those of "DIAN"
_DIAN_PAPER[_PAPERS_DIAN] = _DIAN_PAPER["DIAN"]
STUDIES = (*_HMM4G_PAPER.index, "synthetic", *_DIAN_PAPER.index, "sensitivity")
_OTHER_DATA = " The paper's figures are for its own data, which is not this: compare ratios within a column."
_HMM4G_SEEDS, _DIAN_SEEDS = 10, 4  # as in the papers
# Each table of the sensitivity study: its data, the setting that varies, and the values.
_SENSITIVITY = [
    ("dynamic_noise", "heads", (1, 2, 4, 8)),
    ("noise_time_shifted", "heads", (1, 2, 4, 8)),
    ("energy", "hidden", (16, 32, 64, 128)),
]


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
    return compare(graph, methods, split=split, horizon=real.STEPS_PER_HOUR if study == "traffic" else 1, **options)


def reproduce(
    study: str, models: Sequence[str] | None = None, *, grid: str = "full", n_seeds: int | None = None, **options: Any
) -> list[Comparison]:
    """Run an experiment of the HMM4G or DIAN paper, and put the published figures beside ours.

    Parameters
    ----------
    study : str
        "chickenpox", "tennis", "pedalme", "wikimaths", "synthetic", "energy", "traffic" or "sensitivity".
    models : list of str, optional
        By default, those of the paper's table.
    grid : {"full", "small", "quick"}
        The full one is the paper's, and takes hours to days on a CPU.
    n_seeds : int, optional
        By default the paper's number, or 1 with the quick grid.
    **options
        `store`, `n_jobs`, `device` and `verbose`, as for `compare`.

    Returns
    -------
    list of Comparison
        One per table.

    Examples
    --------
    >>> (result,) = pg.evaluation.reproduce("chickenpox", ["hmm4g"], grid="quick")  # doctest: +SKIP
    """
    check_choice("study", study, STUDIES)
    check_choice("grid", grid, SIZES)
    if study == "synthetic":
        return [
            part for task in synthetic.TASKS for part in reproduce(task, models, grid=grid, n_seeds=n_seeds, **options)
        ]
    is_hmm4g_study = study in _HMM4G_PAPER.index
    if n_seeds is None:
        papers_seeds = _HMM4G_SEEDS if is_hmm4g_study else _DIAN_SEEDS
        n_seeds = 1 if grid == "quick" else papers_seeds
    options["n_seeds"] = n_seeds
    if study == "sensitivity":
        return [_sensitivity(data, setting, values, grid, options) for data, setting, values in _SENSITIVITY]
    table = _hmm4g_table if is_hmm4g_study else _dian_table
    return [replace(table(study, models, grid, options), title=f"{study}, {grid} grid")]


def _hmm4g_table(study: str, models: Sequence[str] | None, grid: str, options: dict[str, Any]) -> Comparison:
    names = models or [*_HMM4G_PAPER.columns, "HMM4G-ridge", "HMM4G-best"]
    result = compare(datasets.load(study), list(names), grid=grid, **options)
    return replace(result, table=result.table.assign(paper_mse=_HMM4G_PAPER.T[study]))


def _dian_table(study: str, models: Sequence[str] | None, grid: str, options: dict[str, Any]) -> Comparison:
    rates: Grid = {"learning_rate": [0.003, 0.01, 0.03]} if grid == "full" else {}
    methods: dict[str, Method] = {}
    for model in models or list(_DIAN_PAPER.columns):
        name, method = named(model, grid)
        if name == _PAPERS_DIAN:
            epochs = _dian_settings(study, grid)["max_epochs"]
            methods[name] = Direct(DIAN.paper(synthetic=study in synthetic.TASKS, max_epochs=epochs))
        elif name in _DIAN_PAPER.columns:
            methods[name] = Direct(MODELS[name](**_dian_settings(study, grid)), rates)
        elif name not in BASELINES:
            methods[name] = method
    result = _dian_study(study, methods, **options)
    return replace(result, table=result.table.assign(paper_rmse=_DIAN_PAPER.T[study]), note=result.note + _OTHER_DATA)


def _sensitivity(study: str, setting: str, values: Sequence[int], grid: str, options: dict[str, Any]) -> Comparison:
    settings = _dian_settings(study, grid)
    methods: dict[str, Method] = {
        f"DIAN, {setting}={value}": Direct(DIAN().set_params(**settings | {setting: value})) for value in values
    }
    return replace(_dian_study(study, methods, **options), title=f"{study}, by {setting}, {grid} grid")
