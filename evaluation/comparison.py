"""One call that compares models fairly."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from probgraph._core.typing import Array, StrPath
from probgraph._core.validation import check_integer
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.evaluation.baselines import BASELINES
from probgraph.evaluation.catalogue import named
from probgraph.evaluation.methods import Direct, Method, Settings, WithReadout, predicts_own_values
from probgraph.evaluation.report import Comparison
from probgraph.evaluation.search import Outcome, Record, Runner, search
from probgraph.evaluation.splits import Split, Task, graph_split, targets_in, time_split
from probgraph.models.base import BaseHMM4G

_RESAMPLES = 2000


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
    graph : one graph, or at least three, of which the last tenth are tested and the tenth before validate.
    models : names, estimators or `Method`s, or a dict of them by the name to show. By default, HMM4G and GCRN-GRU.
    split : by default the last tenth of the steps, and the tenth before. Several splits are pooled.
    grid : "full", "small" or "quick", for the models given by name.
    store : a folder that keeps each finished job, so that an interrupted comparison resumes.
    n_jobs : joblib's.
    """
    check_integer("horizon", horizon, 1)
    if not isinstance(graph, TemporalGraph):
        graphs, count = as_graph_list(graph), max(1, len(graph) // 10)
        if len(graphs) < 3 or split is not None:
            raise ValueError(
                "A list needs at least three graphs, and is split by graph. See graph_split for other splits."
            )
        graph, split = graph_split(graphs[: -2 * count], graphs[-2 * count : -count], graphs[-count:])
    splits = list(split) if isinstance(split, Sequence) else [split or time_split(graph)]
    parts = [item.apply(graph, horizon) for item in splits]
    for task, test in parts:
        rows = {"training": (task.graph, task.learned), "validation": (task.graph, task.checked), "test": test[:2]}
        for name, (source, mask) in rows.items():
            if np.isnan(targets_in(source, mask, horizon)).all():
                raise ValueError(f"The {name} rows have no targets: the data is too short for this split.")
    methods, runner = _methods(models, grid, parts[0][0]), Runner(store, n_jobs, verbose)
    folds = [search(methods, *part, check_integer("n_seeds", n_seeds, 1), runner) for part in parts]
    return _summarised({name: [fold[name] for fold in folds] for name in methods}, parts[0][1].by_node)


def _methods(models: Any, grid: str, task: Task) -> dict[str, Method]:
    if models is None:
        models = ["AutoHMM4G" if predicts_own_values(task) else "HMM4G-best", "GCRN-GRU"]
    models = models if isinstance(models, list | tuple | Mapping) else [models]
    methods = dict(BASELINES)
    for given, model in models.items() if isinstance(models, Mapping) else ((None, model) for model in models):
        if isinstance(model, str):
            name, method = named(model, grid)
            if given is None and name in BASELINES:
                continue
        elif isinstance(model, Method):
            name, method = type(getattr(model, "estimator", model)).__name__, model
        elif hasattr(model, "fit") and not isinstance(model, type):
            is_density = getattr(model, "context", "lagged") == "lagged" and predicts_own_values(task)
            is_direct = is_density if isinstance(model, BaseHMM4G) else hasattr(model, "predict")
            name, method = getattr(model, "name", type(model).__name__), (Direct if is_direct else WithReadout)(model)
        else:
            raise ValueError(f"A model must be a name, an estimator or a Method, not {model!r}.")
        name = label = name if given is None else str(given)
        for copy in range(2, len(methods) + 2):
            label = f"{name} ({copy})" if label in methods else label
        methods[label] = method
    return methods


def _written(settings: Settings) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    )


def exceeds_noise(gaps: Array, counts: Array, *, in_blocks: bool = True) -> bool:
    """Whether sum(gaps) / sum(counts) lies above 0 at the 2.5% level, by resampling blocks of consecutive units."""
    length = math.ceil(len(gaps) ** (1 / 3)) if in_blocks else 1
    n_blocks = math.ceil(len(gaps) / length)
    if n_blocks < 2:
        return False
    blocks = (np.arange(len(gaps))[:, None] + np.arange(length)) % len(gaps)
    sums, rng = np.stack([gaps[blocks].sum(1), counts[blocks].sum(1)]), np.random.default_rng(0)
    means = [np.divide(*sums[:, rng.integers(len(gaps), size=n_blocks)].sum(1)) for _ in range(_RESAMPLES)]
    # With few blocks, resampling understates the spread; Student's t makes up for it.
    spread = np.std(means) * math.sqrt(n_blocks / (n_blocks - 1))
    return bool(gaps.sum() / counts.sum() > stats.t.ppf(0.975, n_blocks - 1) * spread)


def _measures(folds: tuple[Record, ...]) -> Record:
    """One seed's."""
    count, total = (
        sum(sum(fold["counts"]) for fold in folds),
        pd.DataFrame(list(folds)).sum(numeric_only=True, skipna=False),
    )
    mse = sum(sum(fold["squares"]) for fold in folds) / count
    means = {
        "mse": mse,
        "rmse": math.sqrt(mse),
        "mae": total["mae"] / count,
        "log_likelihood": total["log_likelihood"] / total["n_rows"],
    }
    return means | {
        "crps": total["crps"] / count,
        "coverage": total["coverage"] / count,
        "fit_seconds": total["seconds"] / len(folds),
    }


def _summarised(outcomes: dict[str, list[Outcome]], by_node: bool) -> Comparison:
    rows: dict[str, Record] = {}
    squares, trials, counts = {}, [], np.ones(0)
    for name, folds in outcomes.items():
        for index, fold in enumerate(folds):
            trials += [
                {"model": name, "split": index} | item | {"settings": _written(item["settings"])}
                for item in fold.trials
            ]
        failures = [item["error"] for fold in folds for item in (*fold.trials, *fold.runs) if "error" in item]
        seeds = [
            runs
            for runs in zip(*(fold.runs for fold in folds), strict=False)
            if not any("error" in run for run in runs)
        ]
        rows[name] = {"runs": len(seeds), "failures": f"{len(failures)} failed. {failures[0]}" if failures else ""}
        chosen = (fold.chosen or next((run.get("chosen") for run in fold.runs), None) or {} for fold in folds)
        rows[name]["settings"] = "; ".join(dict.fromkeys(map(_written, chosen)))
        if seeds:
            measures = pd.DataFrame(map(_measures, seeds))
            spreads = measures[["mse", "rmse", "mae"]].std().add_suffix("_std")
            rows[name] |= {str(column): value for column, value in pd.concat([measures.mean(), spreads]).items()}
            squares[name] = np.mean([np.concatenate([run["squares"] for run in runs]) for runs in seeds], 0)
            counts = np.concatenate([run["counts"] for run in seeds[0]])
    best = min(squares, key=lambda name: squares[name].sum(), default="")
    for name, own in squares.items():
        worse = exceeds_noise(own - squares[best], counts, in_blocks=not by_node)
        rows[name]["versus_best"] = "best" if name == best else "worse" if worse else "within noise"
    columns = [f"{name}{suffix}" for name in ("mse", "rmse", "mae") for suffix in ("", "_std")]
    columns += ["log_likelihood", "crps", "coverage", "fit_seconds", "versus_best", "runs", "settings", "failures"]
    return Comparison(
        pd.DataFrame(rows.values(), pd.Index(list(rows), name="model"), columns),
        pd.DataFrame(trials, columns=["model", "split", "settings", "validation_mse", "error"]),
        pd.DataFrame({name: own / counts for name, own in squares.items()}).rename_axis(
            "test node" if by_node else "test step"
        ),
    )
