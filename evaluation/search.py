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
from probgraph._core.typing import StrPath
from probgraph.data.graph import TemporalGraph
from probgraph.evaluation.methods import Method
from probgraph.evaluation.questions import Question
from probgraph.evaluation.splits import Task, Test
from probgraph.models.auto_search import Settings

Record = dict[str, Any]
_RECORD_FORMAT = 2  # of stored jobs; those of another format are run again


class Job(NamedTuple):
    label: str
    function: Callable[..., Record]
    arguments: tuple[Any, ...]
    identity: Any  # all that the result depends on


def fingerprint(part: Task | Test) -> str:
    """A hash that changes with any value, edge, label or time."""
    return joblib.hash(_contents(list(part)), "sha1")


def _contents(item: Any) -> Any:
    """In a form whose hash does not depend on how it lies in memory."""
    if isinstance(item, TemporalGraph):
        arrays = [item.x, item.y, item.present, item.covariates, *vars(item.flat_edges).values()]
        labels = [index.astype(str).tolist() for index in (item.nodes, item.times, item.features, item.origin)]
        return _contents(arrays), labels, item.first_step
    if isinstance(item, list):
        return [_contents(member) for member in item]
    return np.ascontiguousarray(item) if isinstance(item, np.ndarray) else item


def _attempt(index: int, function: Callable[..., Record], arguments: tuple[Any, ...]) -> tuple[int, Record]:
    try:
        return index, function(*arguments)
    except Exception as error:  # one bad setting must not cost the others
        return index, {"error": f"{type(error).__name__}: {error}"}


class JobRunner(NamedTuple):
    """Runs jobs through joblib. With a `store`, a job that finished before is read from there."""

    store: StrPath | None = None
    n_jobs: int | None = None
    verbose: bool | None = None

    def _paths(self, title: str, jobs: list[Job]) -> list[Path]:
        if self.store is None:
            return []
        folder = Path(self.store).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        hashes = (joblib.hash((probgraph.__version__, _RECORD_FORMAT, title, job.identity), "sha1") for job in jobs)
        return [folder / f"{name}.json" for name in hashes]

    def run(self, title: str, jobs: list[Job]) -> list[Record]:
        """Each job's record. One that failed has an "error", and is not stored, so that it is tried again."""
        paths = self._paths(title, jobs)
        records = {index: json.loads(path.read_bytes()) for index, path in enumerate(paths) if path.exists()}
        calls = [
            joblib.delayed(_attempt)(index, job.function, job.arguments)
            for index, job in enumerate(jobs)
            if index not in records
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


def final_run(method: Method, settings: Settings, seed: int, question: Question, task: Task, test: Test) -> Record:
    """Each metric's tally over the test rows, and the loss summed within each kind of unit."""
    began = time.perf_counter()
    predictor = method.fit(settings, task, seed)
    seconds = time.perf_counter() - began
    scores = question.score(predictor, test)
    groups = {unit: np.unique(own, return_inverse=True)[1] for unit, own in scores.units.items()}
    return {
        "tallies": scores.tallies,
        "losses": {unit: np.bincount(own, scores.losses).tolist() for unit, own in groups.items()},
        "counts": np.bincount(next(iter(groups.values()))).tolist(),
        "seconds": seconds,
        "chosen": scores.chosen,
    }


class Outcome(NamedTuple):
    """Of one method on one split."""

    trials: list[Record]  # each with "settings", and its validation "loss" or an "error"
    chosen: Settings | None  # None if every trial failed
    runs: list[Record]  # per seed, from `final_run`


def search(
    question: Question, methods: dict[str, Method], task: Task, test: Test, n_seeds: int, runner: JobRunner
) -> dict[str, Outcome]:
    """Choose each method's settings, then score them. Only final runs are given the test rows."""
    task_hash = fingerprint(task)
    grids = {name: method.candidates(task) for name, method in methods.items()}
    # A grid of one setting needs no trial.
    chosen = {name: grid[0][0] for name, grid in grids.items() if sum(map(len, grid)) == 1}
    groups = [(name, group) for name, grid in grids.items() if name not in chosen for group in grid]
    jobs = [Job(name, trial, (methods[name], group, task), (task_hash, methods[name], group)) for name, group in groups]
    trials: dict[str, list[Record]] = {name: [] for name in methods}
    for (name, group), record in zip(groups, runner.run("trials", jobs), strict=True):
        trials[name] += _trial_records(group, record)
    for name, tried in trials.items():
        if finished := [item for item in tried if "error" not in item]:
            chosen[name] = min(finished, key=lambda item: item["loss"])["settings"]

    data_hash, jobs = task_hash + fingerprint(test), []
    for name, settings in chosen.items():
        for seed in range(n_seeds if methods[name].is_random else 1):
            run = methods[name], settings, seed, question
            jobs.append(Job(name, final_run, (*run, task, test), (data_hash, run)))
    outcomes = {name: Outcome(trials[name], chosen.get(name), []) for name in methods}
    for job, record in zip(jobs, runner.run("final runs", jobs), strict=True):
        outcomes[job.label].runs.append(record)
    return outcomes


def _trial_records(group: list[Settings], job: Record) -> list[Record]:
    """One per setting, from the record of the job that tried them all."""
    failure = {"error": job.get("error", "The validation error is not finite.")}
    losses = job.get("errors", [math.nan] * len(group))
    return [
        {"settings": settings} | ({"loss": loss} if math.isfinite(loss) else failure)
        for settings, loss in zip(group, losses, strict=True)
    ]
