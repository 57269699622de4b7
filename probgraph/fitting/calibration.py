"""Fitting a `Tracker`: what is usual for each node, the effects of what is known in advance, and the filter's gains."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from probgraph._core.collectives import ProcessGroup
from probgraph._core.threads import own_threads_only
from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.labels import storable
from probgraph.fitting.effects import evidence, shrunk_effects
from probgraph.preprocessing import tracking_kernel as kernel
from probgraph.preprocessing.roots import Root
from probgraph.preprocessing.tracking import NodeFacts, Tracker, log_attributes

_TAIL = 0.02  # the share of a node's values, at each end, that says nothing of what is usual
_KNEE = 0.01  # of the size of a small node's values
_SAMPLE_VALUES, _SAMPLE_STEPS, _SAMPLE_GRAPHS = 60_000, 4_000, 16  # on which the filter is tuned
_LONGEST_GAP = 64  # past which a prediction widens no more
_NO_GAIN = (1e9, 0.0)
_PRIOR_VISITS = (30.0, 10.0, 4.0, 2.0)
_LEAST_SHARES = (0.05, 0.12, 0.25)


class Block(NamedTuple):
    """Some nodes of a training graph."""

    number: int  # of the graph
    graph: TemporalGraph
    x: Array  # [T, n, F]
    covariates: Array | None  # [T, n, K], standardised
    position: int


Blocks: TypeAlias = Callable[[], Iterable[Block]]


def _quantiles(x: Array, levels: list[float]) -> Array:
    """[len(levels), ...] along the first axis, rounded towards the median; NaN where nothing was observed."""
    last = (~np.isnan(x)).sum(0) - 1
    places = [np.ceil(level * last) if level < 0.5 else np.floor(level * last) for level in levels]
    return np.take_along_axis(np.sort(x, 0), np.array(places).astype(int).clip(0), 0)


def _gathered(parts: Iterable[Array], ranks: ProcessGroup) -> Array:
    return ranks.all_gather(torch.tensor(np.concatenate(list(parts)))).numpy()


def _total(own: ArrayLike, ranks: ProcessGroup) -> Array:
    return ranks.all_reduce([torch.tensor(own, dtype=torch.float64)])[0].numpy()


def _knees(blocks: Blocks, ranks: ProcessGroup) -> list[float]:
    sizes = (_quantiles(np.where(block.x == 0, np.nan, np.abs(block.x)), [0.5])[0] for block in blocks())
    return (_KNEE * np.nan_to_num(_quantiles(_gathered(sizes, ranks), [0.1])[0], nan=1)).tolist()


def tamed(values: Array) -> tuple[Array, Array, Array]:
    """The values, with far ones drawn in and wild ones left out; and each series' usual range."""
    low, high = _quantiles(values, [_TAIL, 1 - _TAIL])
    nearest = values.clip(low - 2 * (high - low), high + 2 * (high - low))
    return (
        np.where(np.abs(values - nearest) > 10 * np.where(high > low, high - low, np.inf), np.nan, nearest),
        low,
        high,
    )


def _sums(values: Array) -> Array:
    """[n, F, 9]: the counts of values, of changes and of graphs; and sums that, over those, give what is usual."""
    values, low, high = tamed(values)
    changes, count = np.abs(np.diff(values, axis=0)), (~np.isnan(values)).sum(0)
    centre = np.nansum(values, 0) / count.clip(1)
    spread = np.sqrt(np.nansum(np.square(values - centre), 0) / count.clip(1))
    sums = count * centre, count * spread, np.nansum(changes, 0), count * low, count * high, count * centre**2
    return np.nan_to_num(np.stack([count, (~np.isnan(changes)).sum(0), count > 0, *sums], 2))


def _by_label(rows: Array, groups: Array) -> Array:
    totals = np.zeros((groups.max() + 1, *rows.shape[1:]))
    np.add.at(totals, groups, rows)
    return totals


def _usual(sums: Array) -> Array:
    """[N + 1, F, 7] for the kernel. The last row is for new nodes, and for those with too few values."""
    counts, n_changes, n_graphs = np.moveaxis(sums[..., :3], 2, 0)
    means = sums[..., 3:] / counts.clip(1)[..., None]
    between_graphs = means[..., -1] - means[..., kernel.CENTRE] ** 2
    is_steady = (n_graphs >= 3) & (between_graphs < 2 * means[..., kernel.SPREAD] ** 2)
    usual = np.dstack([means[..., :-1], np.ones_like(counts), is_steady])
    usual[..., kernel.STEP] = np.where(
        n_changes > 0, sums[..., 3 + kernel.STEP] / n_changes.clip(1), usual[..., kernel.SPREAD]
    )
    low, centre, high = _quantiles(np.where(counts > 0, usual[..., kernel.CENTRE], np.nan), [0.16, 0.5, 0.84])
    sizes = usual[..., [kernel.SPREAD, kernel.STEP]]
    is_size = sizes > 1e-11 * np.abs(usual[..., :1])
    typical = _quantiles(np.where(is_size, sizes, np.nan), [0.5])[0]
    # A constant feature takes its own size as its scale, so that its units still do not matter.
    fallback = np.where(high > low, (high - low) / 2, np.where(centre != 0, np.abs(centre), 1))
    spread, step = np.where(np.isnan(typical), fallback[:, None], typical).T
    usual[..., [kernel.SPREAD, kernel.STEP]] = np.where(is_size, sizes, 0.01 * np.stack([spread, step], 1))
    spread = np.hypot(spread, (high - low) / 2)
    new = np.stack([centre, spread, step, centre - 2 * spread, centre + 2 * spread, 0 * centre, 0 * centre], 1)
    return np.concatenate([np.where(counts[..., None] >= 5, usual, new), new[None]])


def _sizes(attributes: Array, usual: Array) -> Array:
    """[1 + A, 3]: power laws from `log_attributes` to a feature's centre, spread and step; NaN if they fit ill."""
    kept = np.isfinite(attributes).all(1) & (usual[:, kernel.IS_KNOWN] > 0) & (usual[:, kernel.CENTRE] > 0)
    inputs, sizes = attributes[kept], np.log(usual[kept, : kernel.STEP + 1])
    if (freedom := len(inputs) - inputs.shape[1]) >= 3:
        slopes = np.linalg.lstsq(inputs, sizes, rcond=1e-6)[0]
        errors = sizes[:, 0] - inputs @ slopes[:, 0]
        if (variance := errors @ errors / freedom) < sizes[:, 0].var() / 2:
            sizes[:, 1] = np.logaddexp(2 * sizes[:, 1], 2 * sizes[:, 0] + np.log(variance + 1e-12)) / 2  # and the doubt
            return np.linalg.lstsq(inputs, sizes, rcond=1e-6)[0]
    return np.full((inputs.shape[1], 3), np.nan)


def _evidence(tracker: Tracker, block: Block, usual: Array) -> Array:
    """[n, F, K + 1, K + 1]"""
    usual = usual[tracker.nodes.get_indexer(storable(block.graph.nodes))]
    values = (tamed(_rooted(tracker, block))[0] - usual[..., kernel.CENTRE]) / usual[..., kernel.SPREAD]
    waves = tracker.calendar.waves(block.position + np.arange(len(values)))
    return np.stack([evidence(series, waves, block.covariates) for series in values.transpose(2, 0, 1)], 1)


def _input_sums(tracker: Tracker, block: Block) -> Array:
    """[n, F, K + 1]: over each series' values, the sums of the waves and the covariates, and then the count."""
    seen = 1.0 - np.isnan(block.x)
    parts = [np.tensordot(seen, tracker.calendar.waves(block.position + np.arange(len(seen))), (0, 0))]
    if block.covariates is not None:
        parts.append(np.einsum("tnf,tnk->nfk", seen, block.covariates))
    return np.dstack([*parts, seen.sum(0)])


def _effects(tracker: Tracker, blocks: Blocks, usual: Array, groups: Array, ranks: ProcessGroup) -> Array:
    """[N + 1, F, K + 1]. `groups` numbers the label of each series, through all blocks and ranks."""
    moments = _by_label(_gathered((_evidence(tracker, block, usual) for block in blocks()), ranks), groups)
    slopes = np.stack([shrunk_effects(own) for own in moments.swapaxes(0, 1)], 1) * usual[..., kernel.SPREAD, None]
    sums = _by_label(_gathered((_input_sums(tracker, block) for block in blocks()), ranks), groups)
    sums = np.concatenate([sums, sums.sum(0, keepdims=True)])
    return np.dstack([slopes, -(slopes * sums[..., :-1]).sum(2) / sums[..., -1].clip(1)])


def _rooted(tracker: Tracker, block: Block) -> Array:
    return tracker.root.forward(torch.from_numpy(block.x)).numpy()


class _Sample(NamedTuple):
    """Some series of one graph."""

    values: Array  # [T, n, F]
    effects: Array  # [F, T + 1, n]
    usual: Array  # [n, F, 7]
    steps: Array  # [T + 1, 1]: positions in the seasons


def _samples(tracker: Tracker, blocks: Blocks, graphs: list[TemporalGraph]) -> list[_Sample]:
    """Nodes of all sizes, chosen in a way that depends on neither their order nor the blocks."""
    indices = set(np.linspace(0, len(graphs) - 1, _SAMPLE_GRAPHS).round().astype(int).tolist())
    n_values = sum(min(len(graphs[index]), _SAMPLE_STEPS) for index in indices) * len(tracker.nodes)
    by_size = tracker.fitted["usual"][:-1, :, : kernel.STEP + 1].sum((1, 2)).numpy().argsort(kind="stable")
    stride = min(-(-n_values // _SAMPLE_VALUES), max(1, len(by_size) // 16))
    wanted, samples = tracker.nodes[by_size[stride // 2 :: stride]], []
    for block in blocks():
        if block.number in indices and (kept := storable(block.graph.nodes).isin(wanted)).any():
            values, facts = _rooted(tracker, block)[-_SAMPLE_STEPS:, kept], tracker.facts_of(block.graph)
            facts, position = NodeFacts(*(rows[kept] for rows in facts)), block.position + len(block.x) - len(values)
            covariates = block.covariates
            if covariates is not None:
                covariates = np.pad(covariates[-_SAMPLE_STEPS:, kept], ((0, 1), (0, 0), (0, 0)))
            steps = position + np.arange(len(values) + 1)[:, None]
            samples.append(_Sample(values, tracker.effects(facts, covariates, steps), facts.usual, steps))
    return samples


def _trial(tracker: Tracker, feature: int, samples: list[_Sample], ranks: ProcessGroup) -> tuple[float, Array]:
    """Run the filter: the mean size of its errors after refitting its slopes, and the change that refits them."""
    width, parts = tracker.fitted["slopes"].shape[1], []
    for values, effects, usual, steps in samples:
        n_steps, n_nodes, _ = values.shape
        (states,), (tables,) = tracker.blank(1, n_nodes, n_nodes)
        columns, rows = (
            np.empty((n_steps + 1, n_nodes, size)) for size in (width + kernel.N_FURTHER_COLUMNS, kernel.N_RESULTS)
        )
        changed = states, tables, columns, rows, np.empty((n_steps, n_nodes, kernel.N_SENT))
        tracker.run(feature, values[..., feature], effects[feature], usual[:, feature], steps, 0, *changed)
        errors, deviations = rows[..., kernel.ERROR], rows[..., kernel.STRETCH]
        # Huber's weights. A row with no error has none.
        weights = np.nan_to_num(1 / np.maximum(deviations, np.sqrt(deviations * np.abs(errors) / 2)))
        columns[..., width] = np.nan_to_num(errors)
        parts.append((columns[..., : width + 1], weights, (weights > 0) / usual[:, feature, kernel.STEP]))
    moments = np.zeros((width + 1, width + 1))
    for columns, weights, _ in parts:
        weighted = (columns * weights[..., None]).reshape(-1, width + 1)
        moments += weighted.T @ weighted
    moments = _total(moments, ranks)
    change = np.linalg.solve(moments[:-1, :-1] + np.eye(width), moments[:-1, -1])
    cost = sum((np.abs(columns @ np.append(change, -1)) * units).sum() for columns, _, units in parts)
    return float(_total(cost, ranks)), change


def _widening(slopes: Array, lags: int, decays: Array) -> Array:
    """How much wider a prediction is after each length of gap, from the filter's response to one error."""
    recent, averages, response, variances = np.zeros(lags), np.zeros(len(decays)), 1.0, [1.0]
    for _ in range(_LONGEST_GAP):
        recent, averages = np.append(response, recent)[:lags], decays * averages + (1 - decays) * response
        response = np.clip(slopes[1:] @ np.concatenate([recent, averages]), -_LONGEST_GAP, _LONGEST_GAP)
        variances.append(variances[-1] + response**2)
    return np.sqrt(variances)


def _tune(tracker: Tracker, feature: int, samples: list[_Sample], ranks: ProcessGroup) -> None:
    """Set the feature's slopes, widening and gains in place. Each gain rises for as long as that helps."""
    slopes, widening, gains = (tracker.fitted[name][feature].numpy() for name in ("slopes", "widening", "gains"))

    def refit(change: Array) -> None:
        slopes[:] += change
        widening[:] = _widening(slopes, tracker.lags, np.array(tracker.decays))

    refit(_trial(tracker, feature, samples, ranks)[1])
    refit(_trial(tracker, feature, samples, ranks)[1])
    least, change = _trial(tracker, feature, samples, ranks)
    for table in gains:
        for which, candidates in enumerate((_PRIOR_VISITS, _LEAST_SHARES)):
            for candidate in candidates:
                before, table[which] = table[which], candidate
                cost, own_change = _trial(tracker, feature, samples, ranks)
                if cost >= least * (1 - 1e-4):
                    table[which] = before
                    break
                least, change = cost, own_change
            if table[0] == _NO_GAIN[0]:
                break
    refit(change)


@own_threads_only()
def learn_tracker(tracker: Tracker, blocks: Blocks, graphs: list[TemporalGraph], ranks: ProcessGroup) -> Tracker:
    """`tracker`, with all that it takes from the training data."""
    if tracker.root.degree > 1 and not tracker.is_counts:
        tracker = replace(tracker, root=Root(tracker.root.degree, _knees(blocks, ranks)))
    # Whole numbers move by 1 or not at all, whatever the emission. Else a quiet node's 1 would be a wild value.
    if not _total(sum((block.x % 1 > 0).any() for block in blocks()), ranks):
        tracker = replace(tracker, is_counts=True)
    own_labels = [label for graph in graphs for label in storable(graph.nodes).tolist()]
    groups, nodes = pd.Index([label for part in ranks.all_gather_object(own_labels) for label in part]).factorize()
    usual = _usual(_by_label(_gathered((_sums(_rooted(tracker, block)) for block in blocks()), ranks), groups))

    tracker = replace(tracker, nodes=pd.Index(nodes))
    effects = _effects(tracker, blocks, usual, groups, ranks)

    n_features = usual.shape[1]
    slopes = np.zeros((n_features, 1 + tracker.lags + len(tracker.decays)))
    slopes[:, 1:2] = 1  # to begin with, a random walk
    gains = np.tile(_NO_GAIN, (n_features, len(tracker.calendar.table_sizes), 1))
    widening = np.ones((n_features, _LONGEST_GAP + 1))
    fitted = {"usual": usual, "effects": effects, "slopes": slopes, "gains": gains, "widening": widening}
    numeric = pd.DataFrame(graphs[0].attributes).select_dtypes("number")
    names = ranks.all_gather_object([str(name) for name, column in numeric.items() if column.min() > 0])[0]
    if names:
        attributes = _gathered((log_attributes(graph, names) for graph in graphs), ranks)[
            np.unique(groups, return_index=True)[1]
        ]
        fitted["sizes"] = np.stack([_sizes(attributes, own) for own in usual[:-1].swapaxes(0, 1)])
    tracker = replace(tracker, attributes=names, fitted={name: torch.tensor(rows) for name, rows in fitted.items()})
    samples = _samples(tracker, blocks, graphs)
    for feature in range(n_features):
        _tune(tracker, feature, samples, ranks)
    return tracker
