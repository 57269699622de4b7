"""One call that compares models fairly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.evaluation.baselines import BASELINES
from probgraph.evaluation.catalogue import named
from probgraph.evaluation.methods import Direct, Method, WithReadout, predicts_own_values
from probgraph.evaluation.metrics import METRICS, VALIDATION_COLUMN
from probgraph.evaluation.report import Comparison
from probgraph.evaluation.search import JobRunner, Outcome, Record, search
from probgraph.evaluation.splits import Split, Task, Test, graph_split, has_fixed_targets, node_split, time_split
from probgraph.evaluation.verdicts import verdicts
from probgraph.models.auto_search import Settings
from probgraph.models.base import BaseHMM4G

_FEWEST_GRAPHS = 3  # one each to train, validate and test


def compare(
    graph: Graphs,
    models: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    split: Split | Sequence[Split] | None = None,
    horizon: int = 1,
    n_seeds: int = 3,
    grid: str = "small",
    store: StrPath | None = None,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Comparison:
    """Choose each model's settings on validation rows, then score it on the test rows, beside four baselines.

    Parameters
    ----------
    graph : TemporalGraph, or a list of at least three
        Of a list, the last tenth are tested and the tenth before validate. Each keeps its labels and times.
    models : list or dict, optional
        Names, estimators or `Method`s, or a dict of them by the name to show. By default, HMM4G and GCRN-GRU.
    split : TimeSplit, NodeSplit, or a list of them, optional
        By default the last tenth of the steps, and the tenth before; or nodes, if `y` never changes. Several
        splits are pooled.
    horizon : int
        How many steps ahead a graph without `y` is predicted.
    n_seeds : int
        Final runs per model.
    grid : {"small", "full", "quick"}
        How many settings to try for the models given by name.
    store : path, optional
        A folder that keeps each finished job, so that an interrupted comparison resumes.
    n_jobs : int, optional
        How many jobs run at once, as in joblib.
    verbose : bool, optional
        Whether to show a progress bar. By default, on a terminal.

    Returns
    -------
    Comparison
        Print it, save it, or read its tables.

    Examples
    --------
    >>> result = pg.evaluation.compare(pg.datasets.simulate_outbreak(8, 40), [pg.HMM4G(2, 1)], n_seeds=1)
    >>> result.table.index.tolist()
    ['Mean', 'Linear', 'Last value', 'Lagged linear', 'HMM4G']
    """
    check_integer("horizon", horizon, 1)
    check_integer("n_seeds", n_seeds, 1)
    if not isinstance(graph, TemporalGraph):
        graphs = as_graph_list(graph)
        if len(graphs) < _FEWEST_GRAPHS or split is not None:
            raise ValueError(
                "A list needs at least three graphs, and is split by graph. See graph_split for other splits."
            )
        tenth = max(1, len(graphs) // 10)
        graph, split = graph_split(graphs[: -2 * tenth], graphs[-2 * tenth : -tenth], graphs[-tenth:])
    splits = (
        list(split)
        if isinstance(split, Sequence)
        else [split or (node_split if has_fixed_targets(graph) else time_split)(graph)]
    )
    parts = [item.apply(graph, horizon) for item in splits]
    for task, test in parts:
        _require_targets(task, test)
    first_task, first_test = parts[0]
    if any(test.by_node != first_test.by_node for _, test in parts):
        raise ValueError("Splits that are pooled must all hold out steps, or all hold out nodes.")
    methods, runner = _methods(models, grid, first_task), JobRunner(store, n_jobs, verbose)
    folds = [search(methods, task, test, n_seeds, runner) for task, test in parts]
    return _summarised(
        {name: [fold[name] for fold in folds] for name in methods}, "node" if first_test.by_node else "step", horizon
    )


def _require_targets(task: Task, test: Test) -> None:
    for name, targets in [
        ("training", task.targets(task.learned)),
        ("validation", task.targets(task.checked)),
        ("test", test.targets(task.horizon)),
    ]:
        if np.isnan(targets).all():
            raise ValueError(f"The {name} rows have no targets: the data is too short for this split.")


def _methods(models: Any, grid: str, task: Task) -> dict[str, Method]:
    """The baselines, then the user's models, each under a name of its own."""
    if models is None:
        models = ["AutoHMM4G" if predicts_own_values(task) else "HMM4G-best", "GCRN-GRU"]
    if not isinstance(models, list | tuple | Mapping):
        models = [models]
    labelled = models.items() if isinstance(models, Mapping) else [(None, model) for model in models]
    methods = dict(BASELINES)
    for label, model in labelled:
        name, method = _as_method(model, grid, task)
        if label is not None:
            name = str(label)
        elif isinstance(model, str) and name in BASELINES:
            continue
        unique, copies = name, 1
        while unique in methods:
            copies += 1
            unique = f"{name} ({copies})"
        methods[unique] = method
    return methods


def _as_method(model: Any, grid: str, task: Task) -> tuple[str, Method]:
    """Its default name, and how to run it."""
    if isinstance(model, str):
        return named(model, grid)
    if isinstance(model, Method):
        return type(getattr(model, "estimator", model)).__name__, model
    if not hasattr(model, "fit") or isinstance(model, type):
        raise ValueError(f"A model must be a name, an estimator or a Method, not {model!r}.")
    if isinstance(model, BaseHMM4G):
        can_predict = getattr(model, "context", "lagged") == "lagged" and predicts_own_values(task)
    else:
        can_predict = hasattr(model, "predict")
    return getattr(model, "name", type(model).__name__), Direct(model) if can_predict else WithReadout(model)


def _written(settings: Settings) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    )


def _finished_seeds(folds: list[Outcome]) -> list[tuple[Record, ...]]:
    """For each seed that finished on every split, its runs."""
    seeds = zip(*(fold.runs for fold in folds), strict=False)
    return [runs for runs in seeds if not any("error" in run for run in runs)]


def _chosen(fold: Outcome) -> Settings:
    """By the search, or else by the model itself."""
    return fold.chosen or (fold.runs[0].get("chosen") if fold.runs else None) or {}


def _table_row(folds: list[Outcome]) -> Record:
    """All of one model's row but its verdict."""
    seeds = _finished_seeds(folds)
    failures = [item["error"] for fold in folds for item in (*fold.trials, *fold.runs) if "error" in item]
    row: Record = {
        "runs": len(seeds),
        "failures": f"{len(failures)} failed. {failures[0]}" if failures else "",
        "settings": "; ".join(dict.fromkeys(_written(_chosen(fold)) for fold in folds)),
    }
    if not seeds:
        return row
    for metric in METRICS:
        by_seed = pd.Series([metric.pool(run["tallies"][metric.name] for run in runs) for runs in seeds])
        row[metric.name] = by_seed.mean()
        if metric.has_std:
            row[metric.std_name] = by_seed.std()
    return row | {"fit_seconds": np.mean([run["seconds"] for runs in seeds for run in runs])}


def _trials_table(outcomes: dict[str, list[Outcome]]) -> pd.DataFrame:
    rows = [
        item | {"model": name, "split": index, "settings": _written(item["settings"])}
        for name, folds in outcomes.items()
        for index, fold in enumerate(folds)
        for item in fold.trials
    ]
    return pd.DataFrame(rows, columns=["model", "split", "settings", VALIDATION_COLUMN, "error"])


def _mean_losses(seeds: list[tuple[Record, ...]], unit: str) -> Array:
    """Over the seeds, for the units of every split in turn."""
    return np.mean([np.concatenate([run["losses"][unit] for run in runs]) for runs in seeds], 0)


def _summarised(outcomes: dict[str, list[Outcome]], held_out: str, horizon: int) -> Comparison:
    rows = {name: _table_row(folds) for name, folds in outcomes.items()}
    losses, counts = {}, np.ones(0)  # the counts, per held-out step or node, are the same for every model
    for name, folds in outcomes.items():
        if seeds := _finished_seeds(folds):
            losses[name] = {unit: _mean_losses(seeds, unit) for unit in seeds[0][0]["losses"]}
            counts = np.concatenate([run["counts"] for run in seeds[0]])
    for name, verdict in verdicts(losses, horizon).items():
        rows[name]["versus_best"] = verdict
    columns = [column for metric in METRICS for column in metric.columns]
    columns += ["fit_seconds", "versus_best", "runs", "settings", "failures"]
    table = pd.DataFrame(rows.values(), pd.Index(list(rows), name="model"), columns)
    errors = pd.DataFrame({name: own[held_out] / counts for name, own in losses.items()})
    return Comparison(table, _trials_table(outcomes), errors.rename_axis(f"test {held_out}"))
