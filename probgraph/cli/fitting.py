"""Getting a model: opening a saved one, or fitting one as the options say."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import probgraph as pg
from probgraph._core.validation import check_choice, check_integer
from probgraph.cli.inputs import steps_before
from probgraph.cli.messages import counted, flag, note
from probgraph.cli.settings import KINDS, SETTINGS, Fitting
from probgraph.data.graph import TemporalGraph
from probgraph.models.base import BaseHMM4G


def is_link_model(model: object) -> bool:
    """Asked without loading the link model's kernels."""
    return hasattr(model, "predict_edges")


def open_model(path: Path, fitting: Fitting, method: str, until: int | None = None) -> Any:
    """A saved link model, or one of any other class that has `method`, with the settings that may still change."""
    settings = fitting.given()
    unused = [name for name in settings if not SETTINGS[name].metadata["after_fit"]]
    unused += [name for name, value in [("kind", fitting.kind), ("until", until)] if value is not None]
    if unused:
        raise ValueError(f"{flag(unused[0])} only applies to a new fit, so it cannot go with --model.")
    model: Any = pg.load(path, settings.pop("device")) if "device" in settings else pg.load(path)
    if not hasattr(model, method) and not is_link_model(model):
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no {method}.")
    if unknown := [name for name in settings if name not in model.get_params()]:
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no {flag(unknown[0])}.")
    return model.set_params(**settings) if settings else model


def fit_model(
    fitting: Fitting,
    graphs: list[TemporalGraph],
    until: int | None = None,
    *,
    usual_kind: str = "hmm4g",
    checkpoint: Path | None = None,
) -> "BaseHMM4G | pg.LinkHMM4G":
    """Fit on the steps before `until`. Without --kind, `usual_kind` is used if it takes all the given settings."""
    settings = fitting.given()
    usual_kind = usual_kind if graphs[0].n_features else "links"
    kind = check_choice("--kind", fitting.kind, KINDS) if fitting.kind else _implied_kind(settings, usual_kind)
    for name in settings:
        if name not in KINDS[kind].fields:
            is_searched = kind == "auto" and name in KINDS["hmm4g"].fields
            reason = f"chooses {flag(name)} itself" if is_searched else f"has no {flag(name)}"
            raise ValueError(f"--kind {kind} {reason}.")
    if kind in ("auto", "links") and checkpoint:
        raise ValueError(f"--kind {kind} has no --checkpoint.")
    if until is not None:
        graphs = steps_before(graphs, check_integer("--until", until, 1, sum(map(len, graphs))))
    estimator = getattr(pg, KINDS[kind].estimator)(**settings)
    model = estimator.fit(graphs, checkpoint=checkpoint) if checkpoint else estimator.fit(graphs)
    note(f"Fitted {KINDS[kind].estimator} on {counted(sum(map(len, graphs)), 'step')}: {_outcome(model)}.")
    return model


def _implied_kind(names: Collection[str], usual_kind: str) -> str:
    """The first kind that takes the most of these settings."""
    return max([usual_kind, *KINDS], key=lambda kind: sum(name in KINDS[kind].fields for name in names))


def _outcome(model: Any) -> str:
    """What a search chose, or else how each layer's fit ended."""
    if hasattr(model, "best_params_"):
        chosen = model.best_params_.items()
        return ", ".join(
            f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}" for name, value in chosen
        )
    layers = zip(model.history_, model.stop_reasons_, strict=True)
    title = "iterations per layer, then of the rates, " if is_link_model(model) else "iterations per layer "
    return title + ", ".join(f"{len(history)} ({reason})" for history, reason in layers)
