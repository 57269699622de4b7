"""One call that compares models fairly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_choice, check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.evaluation.catalogue import SIZES, letters_and_digits
from probgraph.evaluation.classes import Classes, numbered
from probgraph.evaluation.horizons import Horizons
from probgraph.evaluation.links import Links
from probgraph.evaluation.methods import Method
from probgraph.evaluation.metrics import Metric
from probgraph.evaluation.questions import Question
from probgraph.evaluation.report import Comparison
from probgraph.evaluation.search import JobRunner, Outcome, Record, search
from probgraph.evaluation.splits import GraphSplit, Split, Task, TimeSplit, graph_split
from probgraph.evaluation.values import Values
from probgraph.evaluation.verdicts import verdicts
from probgraph.kernels.placement import choose_device
from probgraph.models.auto_search import Settings

TASKS = ("values", "classes", "links")
_FEWEST_GRAPHS = 3  # one each to train, validate and test


def compare(
    graph: Graphs,
    models: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    task: str | None = None,
    split: Split | Sequence[Split] | None = None,
    horizon: int | Sequence[int] = 1,
    n_seeds: int = 3,
    grid: str = "small",
    store: StrPath | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
    verbose: bool | None = None,
) -> Comparison:
    """Choose each model's settings on validation rows, then score it on the test rows, beside simple baselines.

    Parameters
    ----------
    graph : TemporalGraph, or a list of at least three
        Of a list, the last tenth are tested and the tenth before validate. Each keeps its labels and times.
    models : list or dict, optional
        Names, estimators or `Method`s, or a dict of them by the name to show. By default, HMM4G and GCRN-GRU.
    task : {"values", "classes", "links"}, optional
        What to predict. By default, classes if the graph names some, links if it has only edges, and else values.
    split : TimeSplit, NodeSplit, or a list of them, optional
        By default the latest steps; or nodes, if `y` never changes. Several splits are pooled.
    horizon : int, or a list of them
        How many steps ahead a graph without `y` is predicted. A list compares forecasts from rolling origins.
    n_seeds : int
        Final runs per model.
    grid : {"small", "full", "quick"}
        How many settings to try for the models given by name.
    store : path, optional
        A folder that keeps each finished job, so that an interrupted comparison resumes.
    n_jobs : int, optional
        How many jobs run at once, as in joblib.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N", for every model that has such a setting. By default, each keeps its own.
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
    check_integer("n_seeds", n_seeds, 1)
    check_choice("grid", grid, SIZES)
    if device is not None:
        choose_device(device, torch.float32)  # one refusal now, in place of a failure in every trial
    if not isinstance(graph, TemporalGraph):
        graphs = as_graph_list(graph)
        if len(graphs) < _FEWEST_GRAPHS or split is not None:
            raise ValueError(
                "A list needs at least three graphs, and is split by graph. See graph_split for other splits."
            )
        tenth = max(1, len(graphs) // 10)
        graph, split = graph_split(graphs[: -2 * tenth], graphs[-2 * tenth : -tenth], graphs[-tenth:])
    graph, question = _question(graph, task, horizon)
    splits = list(split) if isinstance(split, Sequence) else [split] if split else question.default_splits(graph, grid)
    if len({isinstance(item, TimeSplit) for item in splits}) != 1:
        raise ValueError("Give at least one split. Several must all hold out steps, or all hold out nodes.")
    cuts = (question.cut(graph, item) for item in splits)
    parts = [(seen._replace(device=device), test) for seen, test in cuts]
    methods, runner = _methods(question, models, grid, parts[0][0]), JobRunner(store, n_jobs, verbose)
    folds = [search(question, methods, *part, n_seeds, runner) for part in parts]
    outcomes = {name: [fold[name] for fold in folds] for name in methods}
    table, errors = _tables(question, outcomes, "node" if parts[0][1].by_node else "step")
    texts = question.title(graph), question.note, _description(graph, splits)
    trials = _trials_table(outcomes, question.loss)
    return Comparison(table, trials, errors, *texts, question.metrics, _by_horizon(question, outcomes))


def _question(graph: TemporalGraph, task: str | None, horizon: Any) -> tuple[TemporalGraph, Question]:
    """The graph as the question reads it, and the question."""
    if task is None:
        has_values = graph.n_features or graph.y is not None
        task = "classes" if graph.classes is not None else "values" if has_values else "links"
    horizons = sorted({check_integer("horizon", item, 1) for item in (horizon if np.ndim(horizon) else [horizon])})
    if not horizons:
        raise ValueError("horizon is an empty list.")
    if check_choice("task", task, TASKS) == "values":
        if not graph.n_features:
            raise ValueError("The graph has no values to predict from. Set the task to links, or to classes.")
        return graph, Horizons(tuple(horizons)) if np.ndim(horizon) else Values(horizons[0])
    if horizons != [1]:
        raise ValueError(f"A horizon applies to values, not to {task}.")
    if task == "links":
        return graph, Links()
    graph = numbered(graph)
    return graph, Classes.of(graph)


def _description(graph: TemporalGraph, splits: list[Split]) -> str:
    """The size of the data, and what was held out."""
    first, times = splits[0], graph.times.astype(str)
    if isinstance(first, GraphSplit):
        return "Whole graphs are held out: {} train, {} validate and {} are tested.".format(*map(len, first.groups))
    held_out = []
    for split in splits:
        if isinstance(split, TimeSplit):
            checked, tested = times[split.validation : split.test], times[split.test : split.stop]
            held_out.append(f"validation from {checked[0]}, test from {tested[0]} to {tested[-1]}")
        else:
            held_out.append(f"{len(split.validation):,} nodes validate and {len(split.test):,} are tested")
    kind = "time" if isinstance(first, TimeSplit) else "node"
    pooled = f", {len(splits)} times, pooled" if len(splits) > 1 else ""
    size = f"{graph.n_nodes:,} nodes over {len(graph):,} steps, from {times[0]} to {times[-1]}"
    return f"{size}. Split by {kind}{pooled}: {'; '.join(dict.fromkeys(held_out))}."


def _methods(question: Question, models: Any, grid: str, task: Task) -> dict[str, Method]:
    """The baselines, then the user's models, each under a name of its own."""
    if models is None:
        models = question.default_models(task)
    if not isinstance(models, list | tuple | Mapping):
        models = [models]
    labelled = models.items() if isinstance(models, Mapping) else [(None, model) for model in models]
    methods = question.baselines(task, grid)
    baselines = set(map(letters_and_digits, methods))
    for label, model in labelled:
        if label is None and isinstance(model, str) and letters_and_digits(model) in baselines:
            continue
        name, method = question.method(model, grid, task)
        name = name if label is None else str(label)
        unique, copies = name, 1
        while unique in methods:
            copies += 1
            unique = f"{name} ({copies})"
        methods[unique] = method
    return methods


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


def _by_seed(metric: Metric, seeds: list[tuple[Record, ...]], suffix: str = "") -> pd.Series:
    return pd.Series([metric.pool(run["tallies"].get(metric.name + suffix, (0, 0)) for run in runs) for runs in seeds])


def _by_horizon(question: Question, outcomes: dict[str, list[Outcome]]) -> pd.DataFrame | None:
    if not isinstance(question, Horizons):
        return None
    rows = [
        [name, horizon, *(_by_seed(metric, seeds, f"@{horizon}").mean() for metric in question.metrics)]
        for name, folds in outcomes.items()
        if (seeds := _finished_seeds(folds))
        for horizon in question.horizons
    ]
    columns = ["model", "horizon", *(metric.name for metric in question.metrics)]
    return pd.DataFrame(rows, columns=columns).set_index(["model", "horizon"])


def _table_row(metrics: Sequence[Metric], folds: list[Outcome]) -> Record:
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
    for metric in metrics:
        by_seed = _by_seed(metric, seeds)
        row[metric.name] = by_seed.mean()
        if metric.has_std:
            row[metric.std_name] = by_seed.std()
    return row | {"fit_seconds": np.mean([run["seconds"] for runs in seeds for run in runs])}


def _trials_table(outcomes: dict[str, list[Outcome]], loss: Metric) -> pd.DataFrame:
    rows = [
        item | {"model": name, "split": index, "settings": _written(item["settings"])}
        for name, folds in outcomes.items()
        for index, fold in enumerate(folds)
        for item in fold.trials
    ]
    table = pd.DataFrame(rows, columns=["model", "split", "settings", "loss", "error"])
    return table.rename(columns={"loss": f"validation_{loss.name}"})


def _mean_losses(seeds: list[tuple[Record, ...]], unit: str) -> Array:
    """Over the seeds, for the units of every split in turn."""
    return np.mean([np.concatenate([run["losses"][unit] for run in runs]) for runs in seeds], 0)


def _tables(question: Question, outcomes: dict[str, list[Outcome]], held_out: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A comparison's `table` and `errors`."""
    rows = {name: _table_row(question.metrics, folds) for name, folds in outcomes.items()}
    losses, counts = {}, np.ones(0)  # the counts, per held-out step or node, are the same for every model
    for name, folds in outcomes.items():
        if seeds := _finished_seeds(folds):
            losses[name] = {unit: _mean_losses(seeds, unit) for unit in seeds[0][0]["losses"]}
            counts = np.concatenate([run["counts"] for run in seeds[0]])
    for name, verdict in verdicts(losses, question.horizon).items():
        rows[name]["versus_best"] = verdict
    columns = [column for metric in question.metrics for column in metric.columns]
    columns += ["fit_seconds", "versus_best", "runs", "settings", "failures"]
    table = pd.DataFrame(rows.values(), pd.Index(list(rows), name="model"), columns)
    errors = pd.DataFrame({name: own[held_out] / counts for name, own in losses.items()})
    return table, errors.rename_axis(index=f"test {held_out}", columns=question.loss.heading)
