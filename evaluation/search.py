"""Grid search on validation rows, then final runs, as jobs that are stored when they finish."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

import probgraph
from probgraph._core.atomic import replace_atomically
from probgraph._core.progress import bars
from probgraph._core.typing import Array, StrPath
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import Method, Settings
from probgraph.evaluation.splits import Task, Test, targets_in

Record = dict[str, Any]


class Job(NamedTuple):
    label: str
    function: Callable[..., Record]
    arguments: tuple[Any, ...]
    identity: Any  # all that the result depends on


def fingerprint(part: Task | Test) -> str:
    def contents(item: Any) -> Any:
        if not isinstance(item, TemporalGraph):
            return np.ascontiguousarray(item) if isinstance(item, np.ndarray) else item
        labels = [index.astype(str).tolist() for index in (item.nodes, item.times, item.features, item.origin)]
        return [
            *map(contents, (item.x, item.y, item.present, *vars(item.flat_edges).values())),
            labels,
            item.first_step,
        ]

    return joblib.hash([contents(item) for item in part], "sha1")


def _attempt(index: int, function: Callable[..., Record], arguments: tuple[Any, ...]) -> tuple[int, Record]:
    try:
        return index, function(*arguments)
    except Exception as error:  # one bad setting must not cost the others
        return index, {"error": f"{type(error).__name__}: {error}"}


class Runner(NamedTuple):
    store: StrPath | None = None
    n_jobs: int | None = None
    verbose: bool | None = None

    def run(self, title: str, jobs: list[Job]) -> list[Record]:
        """Each job's record. One that failed has an "error", and is not stored, so that it is tried again."""
        paths: list[Path] = []
        if self.store is not None:
            (folder := Path(self.store).expanduser()).mkdir(parents=True, exist_ok=True)
            paths = [
                folder / f"{joblib.hash((probgraph.__version__, title, job.identity), 'sha1')}.json" for job in jobs
            ]
        records = {index: json.loads(path.read_bytes()) for index, path in enumerate(paths) if path.exists()}
        calls = [
            joblib.delayed(_attempt)(i, job.function, job.arguments) for i, job in enumerate(jobs) if i not in records
        ]
        with bars(self.verbose if calls else False, [title], len(calls)) as report:
            for index, record in joblib.Parallel(self.n_jobs, return_as="generator_unordered", batch_size=1)(calls):
                records[index] = record
                if paths and "error" not in record:
                    with replace_atomically(paths[index]) as partial:
                        partial.write_text(json.dumps(record))
                report(0, jobs[index].label)
        return [records[index] for index in range(len(jobs))]


def trial(method: Method, group: list[Settings], task: Task) -> Record:
    return {"errors": method.errors(group, task)}


def final_run(method: Method, settings: Settings, seed: int, task: Task, test: Test) -> Record:
    """Sums of each measure over the test rows; squared errors by step, or by node if nodes were held out."""
    began = time.perf_counter()
    predict = method.fit(settings, task, seed)
    seconds, prediction = time.perf_counter() - began, predict(test.graph)
    targets = targets_in(test.graph, test.rows, task.horizon)
    if prediction.mean.shape != targets.shape:
        raise ValueError(
            f"The predictions are {list(prediction.mean.shape)}, but the targets are {list(targets.shape)}."
        )
    seen = ~np.isnan(targets)
    errors, axes = np.where(seen, prediction.mean - targets, 0), (0, 2) if test.by_node else (1, 2)
    if not np.isfinite(errors).all():
        raise ValueError("Some predictions are not finite.")

    def total(values: Array | None, where: Any) -> float:
        return math.nan if values is None else float(values[where].sum())

    counts = seen.sum(axes)
    return {
        "squares": np.square(errors).sum(axes)[counts > 0].tolist(),
        "counts": counts[counts > 0].tolist(),
        "n_rows": int(seen.any(2).sum()),
        "mae": total(np.abs(errors), seen),
        "log_likelihood": total(prediction.log_density, seen.any(2)),
        "crps": total(prediction.crps, seen),
        "coverage": total(prediction.covered, seen),
        "seconds": seconds,
        "chosen": prediction.chosen,
    }


class Outcome(NamedTuple):
    """Of one method on one split."""

    trials: list[Record]  # each with "settings", and "validation_mse" or "error"
    chosen: Settings | None
    runs: list[Record]


def search(methods: dict[str, Method], task: Task, test: Test, n_seeds: int, runner: Runner) -> dict[str, Outcome]:
    """Only final runs are given the test rows. A grid of one setting needs no trial."""
    data, trials = fingerprint(task), {name: list[Record]() for name in methods}
    chosen: dict[str, Settings] = {}
    groups: list[tuple[str, list[Settings]]] = []
    for name, method in methods.items():
        candidates = method.candidates(task)
        if sum(map(len, candidates)) == 1:
            chosen[name] = candidates[0][0]
        else:
            groups += [(name, group) for group in candidates]
    jobs = [Job(name, trial, (methods[name], group, task), (data, methods[name], group)) for name, group in groups]
    for (name, group), record in zip(groups, runner.run("trials", jobs), strict=True):
        for settings, error in zip(group, record.get("errors", [math.nan] * len(group)), strict=True):
            failure = record.get("error", "The validation error is not finite.")
            trials[name].append(
                {"settings": settings} | ({"validation_mse": error} if math.isfinite(error) else {"error": failure})
            )
    for name, tried in trials.items():
        if finished := [item for item in tried if "error" not in item]:
            chosen[name] = min(finished, key=lambda item: item["validation_mse"])["settings"]

    data += fingerprint(test)
    runs = [(name, seed) for name in chosen for seed in range(n_seeds if methods[name].is_random else 1)]
    given = [(methods[name], chosen[name], seed) for name, seed in runs]
    jobs = [Job(name, final_run, (*own, task, test), (data, own)) for (name, _), own in zip(runs, given, strict=True)]
    records = runner.run("final runs", jobs)
    return {
        name: Outcome(
            trials[name], chosen.get(name), [r for (owner, _), r in zip(runs, records, strict=True) if owner == name]
        )
        for name in methods
    }
