"""From DataFrames of values and edges to the arrays of a `TemporalGraph`."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.typing import Array
from probgraph.data.timeline import as_times, regular_grid

_CELLS_PER_ROW = 100
_SPARE_CELLS = 10**8


def _find(table: pd.DataFrame, name: Hashable | None) -> Hashable | None:
    """The column of that name, in any letter case."""
    if name is None or name in table.columns:
        return name
    return next((column for column in table.columns if str(column).strip().lower() == str(name).lower()), None)


def _require(table: pd.DataFrame, table_name: str, name: Hashable, option: str) -> Hashable:
    if (column := _find(table, name)) is None:
        columns = ", ".join(map(repr, table.columns[:12]))
        raise ValueError(f"{table_name} has no column {name!r}, only {columns}. Name the right one with {option}=.")
    return column


def _tidy(table: Any, name: str, *keys: Hashable) -> pd.DataFrame:
    """The table with any of `keys` that sit in its index moved to columns."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{name} must be a pandas DataFrame, not {type(table).__name__}.")
    if not table.columns.is_unique:
        raise ValueError(f"{name} has the column {table.columns[table.columns.duplicated()][0]!r} more than once.")
    levels: list[Any] = [key for key in keys if key is not None and key in table.index.names and key not in table]
    return table.reset_index(levels) if levels else table


def _row(table: pd.DataFrame, position: int, name: str) -> str:
    return f"Row {table.index[position]} of {table.attrs.get('name', name)}"


def numbers_in(table: pd.DataFrame, table_name: str, columns: Sequence[Hashable], hint: str = "") -> Array:
    """[rows, columns] floats, which may be a view of the table."""
    chosen = table[list(columns)]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iufb" for dtype in chosen.dtypes):
        result = chosen.to_numpy(float)
        if not np.isinf(result).any():
            return result
    result = np.empty((len(columns), len(table)))
    for position, name in enumerate(columns):
        column = table[name]
        numbers = pd.to_numeric(column.astype(str) if column.dtype.kind in "mM" else column, errors="coerce")
        result[position] = numbers.to_numpy(float, na_value=np.nan)
        if (text := ~np.isfinite(result[position]) & column.notna().to_numpy()).any():
            row = int(text.argmax())
            raise ValueError(
                f"{_row(table, row, table_name)} has {column.iloc[[row]].tolist()[0]!r} in column {name!r}, "
                f"which is not a number.{hint}"
            )
    return result.T


def first_duplicate(cells: Array) -> tuple[int, int] | None:
    """The positions of the first two equal numbers, if any are."""
    ordered = np.sort(cells)
    if not (ordered[1:] == ordered[:-1]).any():
        return None
    second = int(pd.Index(cells).duplicated().argmax())
    return int((cells == cells[second]).argmax()), second


def check_density(n_values: int, n_steps: int, n_nodes: int) -> None:
    """Refuse a large grid that a few values would leave nearly empty."""
    if n_steps * n_nodes > max(_CELLS_PER_ROW * n_values, _SPARE_CELLS):
        raise ValueError(
            f"{n_values:,} values would become {n_steps:,} steps of {n_nodes:,} nodes, over 99% empty. Check which "
            "columns hold the times and the nodes, or use coarser steps."
        )


def _refuse_duplicates(values: pd.DataFrame, cells: Array, keys: list[Hashable], hint: str = "") -> None:
    if (pair := first_duplicate(cells)) is not None:
        first, second = pair
        place = " and ".join(f"{key} {values[key].iloc[second]}" for key in keys)
        rows = f"Rows {values.index[first]} and {values.index[second]} of {values.attrs.get('name', 'values')}"
        raise ValueError(f"{rows} are duplicates: both have {place}.{hint}")


def _values(
    values: pd.DataFrame,
    time: Hashable,
    node: Hashable | None,
    features: Sequence[Hashable] | None,
    targets: Sequence[Hashable] | None,
) -> dict[str, Any]:
    if _find(values, time) is None and isinstance(values.index, pd.DatetimeIndex | pd.PeriodIndex):
        values = values.reset_index(names=[time])
    time = _require(values, "values", time, "time")
    node = _find(values, node) if node in ("node", None) else _require(values, "values", node, "node")
    if values.empty:
        raise ValueError("values has no rows.")
    times = as_times(values[time], "values")
    grid = regular_grid(times)
    steps = grid.get_indexer(times)

    def columns(names: Sequence[Hashable], option: str) -> list[Hashable]:
        return [_require(values, "values", name, option) for name in ([names] if isinstance(names, str) else names)]

    targets = columns([] if targets is None else targets, "targets")
    others = [column for column in values.columns if column not in (time, node, *targets)]
    features = others if features is None else columns(features, "features")
    if node is None:
        hint = " The table was read as one column per node; if a column holds node labels, name it with node=."
        if targets:
            raise ValueError(f"targets needs a long table.{hint}")
        _refuse_duplicates(values, steps, [time], hint)
        x = np.full((len(grid), len(features)), np.nan)
        x[steps] = numbers_in(values, "values", features, hint)
        return {"x": x, "nodes": features, "times": grid}

    numbers, nodes = pd.factorize(values[node], sort=True)
    if (numbers < 0).any():
        raise ValueError(f"{_row(values, int(numbers.argmin()), 'values')} has no {node}.")
    check_density(len(values), len(grid), len(nodes))
    _refuse_duplicates(values, steps * len(nodes) + numbers, [time, node])
    arrays = {"nodes": pd.Index(nodes.tolist(), tupleize_cols=False), "times": grid, "features": features}
    for name, chosen in [("x", features), ("y", targets)][: 1 + bool(targets)]:
        array = np.full((len(grid), len(nodes), len(chosen)), np.nan)
        array[steps, numbers] = numbers_in(values, "values", chosen, " Choose the columns to use with features=.")
        arrays[name] = array
    return arrays


def _positions(edges: pd.DataFrame, labels: pd.Index, known: pd.Index, kind: str) -> Array:
    positions = known.get_indexer(labels)
    if (positions < 0).any():
        row = int(positions.argmin())
        raise ValueError(
            f"{_row(edges, row, 'edges')} has the unknown {kind} {labels.tolist()[row]!r}. "
            f"The {kind}s of values run from {known.tolist()[0]!r} to {known.tolist()[-1]!r}."
        )
    return positions


def check_weights(edges: pd.DataFrame, weights: Array, hint: str = "") -> None:
    """`weights` are those of the table's rows."""
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(valid.argmin())
        raise ValueError(
            f"{_row(edges, row, 'edges')} has weight {weights[row]}: weights must be finite and not negative.{hint}"
        )


def lack_reverse(pairs: Array, steps: Array) -> Array:
    """[E]: the edges to add backwards to an undirected list. One that is listed both ways must not count double."""
    listed, reverse = (pd.MultiIndex.from_arrays([steps, *order]) for order in (pairs, pairs[::-1]))
    return ~reverse.isin(listed)


def _edge_arrays(
    edges: pd.DataFrame,
    nodes: pd.Index,
    grid: pd.Index,
    time: Hashable | None,
    ends: list[Hashable],
    weight: Hashable | None,
    directed: bool,
) -> dict[str, Any]:
    pairs = np.stack([_positions(edges, pd.Index(edges[end]), nodes, "node") for end in ends])
    weights = np.ones(len(edges)) if weight is None else numbers_in(edges, "edges", [weight])[:, 0]
    check_weights(edges, weights)
    steps = (
        np.zeros(len(edges), int) if time is None else _positions(edges, as_times(edges[time], "edges"), grid, "time")
    )
    if not directed:
        one_way = lack_reverse(pairs, steps)
        pairs = np.concatenate([pairs, pairs[::-1, one_way]], 1)
        weights, steps = (np.concatenate([array, array[one_way]]) for array in (weights, steps))

    def arrange(array: Array) -> Array | list[Array]:
        if time is None:
            return array
        return np.split(
            array[..., steps.argsort(stable=True)], np.bincount(steps, minlength=len(grid)).cumsum()[:-1], -1
        )

    return {"edges": arrange(pairs), "weights": None if weight is None else arrange(weights)}


def arrays_from_frames(
    values: pd.DataFrame,
    edges: pd.DataFrame | None,
    time: Hashable,
    node: Hashable | None,
    features: Sequence[Hashable] | None,
    targets: Sequence[Hashable] | None,
    source: Hashable,
    target: Hashable,
    weight: Hashable | None,
    directed: bool,
) -> dict[str, Any]:
    """The keyword arguments of `TemporalGraph`; see `TemporalGraph.from_frames`."""
    arrays = _values(_tidy(values, "values", time, node), time, node, features, targets)
    if edges is None:
        return arrays
    edges = _tidy(edges, "edges", time, source, target)
    ends = [_require(edges, "edges", source, "source"), _require(edges, "edges", target, "target")]
    weight = _find(edges, weight) if weight in ("weight", None) else _require(edges, "edges", weight, "weight")
    edge_time = _find(edges, time) or _find(edges, "time")
    return arrays | _edge_arrays(edges, pd.Index(arrays["nodes"]), arrays["times"], edge_time, ends, weight, directed)
