"""What commands have in common: checking paths, reading data, and getting a model."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

import probgraph as pg
from probgraph._core.atomic import destination, replace_atomically
from probgraph._core.validation import check_choice, check_integer
from probgraph.cli import in_options
from probgraph.cli.options import Data, Fitting, Searching, given
from probgraph.data.export import check_suffix
from probgraph.data.graph import TemporalGraph
from probgraph.models.base import BaseHMM4G

RANK, _N_RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
_PICTURES = (".png", ".svg", ".pdf")
_KINDS = {"hmm4g": "HMM4G", "auto": "AutoHMM4G", "variational": "VariationalHMM4G"}
_FLAGS = {"n_states": "states", "n_layers": "layers", "random_state": "seed", "dayfirst": "day-first"}


def note(message: str) -> None:
    if not RANK:
        typer.echo(message, err=True)


def _flag(name: str) -> str:
    return "--" + _FLAGS.get(name, name).replace("_", "-")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def check_outputs(
    data: Data | None, model: Path | None, out: Path | None, suffixes: Sequence[str], plot: Path | None = None
) -> None:
    """Before any long work."""
    inputs = {"the model": model} | ({"the data": Path(data.data), "the edges": data.edges} if data else {})
    for path, allowed in [(out, suffixes), (plot, _PICTURES)]:
        if path is not None:
            final = destination(path)
            for name, source in inputs.items():
                if source is not None and final == source.expanduser().resolve():
                    raise ValueError(f"Writing {path} would overwrite {name}.")
            if allowed:
                check_suffix(path, allowed)
            inputs["the other output"] = path


def _arrays(data: Data) -> TemporalGraph:
    """Values [T, N] or [T, N, F], mapped rather than read, and edges [2, E]."""
    if unused := [name for name in given(data) if name != "edges"]:
        raise ValueError(f"{_flag(unused[0])} applies to tables, not to arrays.")
    if data.edges and data.edges.suffix.lower() != ".npy":
        raise ValueError("Values in a .npy file have no labels, so their edges must be a .npy array [2, E] too.")
    return TemporalGraph(
        *(np.lib.format.open_memmap(Path(path).expanduser(), "r") for path in (data.data, data.edges) if path)
    )


def load(data: Data, *, may_share: bool = False) -> list[TemporalGraph]:
    if _N_RANKS > 1 and not may_share:
        raise ValueError("Only fit runs under torchrun. Give its model to this command, in one process.")
    options, notes = given(data), list[warnings.WarningMessage]()
    if data.data in pg.datasets.NAMES and not Path(data.data).is_file():
        if options:
            raise ValueError(f"{_flag(next(iter(options)))} applies to files, not to the data set {data.data}.")
        graphs = [pg.datasets.load(data.data)]
    elif not Path(data.data).expanduser().exists():
        raise FileNotFoundError(f"{data.data} is neither a file nor one of {', '.join(pg.datasets.NAMES)}.")
    elif data.data.lower().endswith(".npy"):
        graphs = [_arrays(data)]
    else:
        lists = {name: options[name].split(",") for name in ("features", "targets", "coordinates") if name in options}
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", pg.reading.ReadingNote)
            read = pg.read(data.data, **options | lists)
        graphs = read if isinstance(read, list) else [read]
    note(f"Read {_summary(graphs)}.")
    if notes:
        note(in_options(" ".join(str(item.message) for item in notes)))
    return [pg.distributed.shard(graph) for graph in graphs] if _N_RANKS > 1 else graphs


def _summary(graphs: list[TemporalGraph]) -> str:
    first, flat = graphs[0], graphs[0].flat_edges
    begin, end = first.times[:1].append(graphs[-1].times[-1:]).astype(str)
    steps = _counted(sum(map(len, graphs)), "step") + f" in {len(graphs)} runs" * (len(graphs) > 1)
    names = first.features.tolist()
    features = ", ".join(names) if len(names) < 7 and isinstance(names[0], str) else _counted(len(names), "feature")
    gaps = sum(np.isnan(step).sum() for graph in graphs for step in graph.x) / sum(graph.x.size for graph in graphs)
    edges = _counted(flat.pairs.shape[1], "edge" if flat.offsets is None else "timed edge")
    return f"{steps} ({begin} to {end}), {_counted(first.n_nodes, 'node')}, {features}, {edges}; {gaps:.1%} missing"


def before(graphs: list[TemporalGraph], stop: int) -> list[TemporalGraph]:
    """The first steps, counted through all the graphs."""
    starts = np.cumsum([0, *map(len, graphs)]).tolist()
    return [graph[: stop - start] for graph, start in zip(graphs, starts, strict=False) if start < stop]


def open_model(path: Path, fitting: Fitting, until: int | None, device: str, method: str) -> Any:
    if settings := [name for name, value in (vars(fitting) | {"until": until}).items() if value is not None]:
        raise ValueError(f"{_flag(settings[0])} only applies to a new fit, so it cannot go with --model.")
    model = pg.load(path, device)
    if not hasattr(model, method):
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no {method}.")
    return model


def fit_model(
    fitting: Fitting,
    graphs: list[TemporalGraph],
    until: int | None,
    device: str,
    *,
    prefer_auto: bool = False,
    checkpoint: Path | None = None,
) -> BaseHMM4G:
    settings = given(fitting)
    manual = [name for name in settings if name not in ("season", "max_gigabytes", "random_state")]
    kind = check_choice("--kind", fitting.kind or ("auto" if prefer_auto and not manual else "hmm4g"), _KINDS)
    if kind == "auto" and manual:
        raise ValueError(f"--kind auto chooses {_flag(manual[0])} itself.")
    if kind == "auto" and checkpoint:
        raise ValueError("--kind auto has no --checkpoint.")
    if until is not None:
        graphs = before(graphs, check_integer("--until", until, 1, sum(map(len, graphs))))
    model = getattr(pg, _KINDS[kind])(**settings, device=device).fit(
        graphs, **{"checkpoint": checkpoint} if checkpoint else {}
    )
    chosen = ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in getattr(model, "best_params_", {}).items()
    )
    stops = ", ".join(
        f"{len(history)} ({reason})" for history, reason in zip(model.history_, model.stop_reasons_, strict=True)
    )
    n_steps = _counted(sum(map(len, graphs)), "step")
    note(f"Fitted {_KINDS[kind]} on {n_steps}: {chosen or 'iterations per layer ' + stops}.")
    return model


def search_options(searching: Searching) -> dict[str, Any]:
    if searching.quick and searching.grid:
        raise ValueError("--quick is a grid of its own, so it cannot go with --grid.")
    options: dict[str, Any] = {"grid": searching.grid, "n_seeds": searching.seeds, "store": searching.store}
    if searching.quick:
        options |= {"grid": "quick", "n_seeds": searching.seeds or 1}
    options["n_jobs"] = searching.jobs
    options["models"] = searching.models.split(",") if searching.models else None
    return {name: value for name, value in options.items() if value is not None}


def draw(path: Path | None, panels: Callable[[Any], list[Callable[..., Any]]]) -> None:
    """`panels(plots)` gives functions of a `figure`, which are drawn one above another."""
    if path is None:
        return
    from matplotlib.figure import Figure

    from probgraph import plots

    drawings = panels(plots)
    figure = Figure((10, 1.5 + 4.5 * len(drawings)), layout="constrained")
    for drawing, part in zip(drawings, figure.subfigures(len(drawings), squeeze=False).ravel(), strict=True):
        drawing(figure=part)
    with replace_atomically(path) as partial:
        figure.savefig(partial, dpi=130)
    typer.echo(f"Wrote the plot to {path}")
