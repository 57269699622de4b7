"""Estimates and quantiles of all the gaps, a tile at a time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.emissions.tracked import Tracked
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.preprocessor import load_values
from probgraph.tasks.gaps.block import Block
from probgraph.tasks.gaps.clues import Clues
from probgraph.tasks.gaps.corrector import N_FOLDS, Corrector, at_scores
from probgraph.tasks.gaps.hiding import hide_like
from probgraph.tasks.gaps.series import signed_root
from probgraph.tasks.gaps.tiles import Tile, runs_of_one_series, tiles_of

WIDTH = 250  # float32 values that an entry of a tile takes while it is worked on

_EXAMPLES, _MOST_ROUNDS = 180_000, 8
_FEWEST_EXAMPLES = 40  # with fewer, the model answers alone
_STRETCHES = 32  # of time, which take turns in the folds; neighbouring entries are too alike to check each other


def impute(
    runner: ChunkedRunner, graphs: Sequence[TemporalGraph], levels: Sequence[float], nonnegative: bool
) -> list[Array]:
    """Per graph, [1 + Q, T, N, F]: `x` with its gaps filled by their estimates, and by each level's quantiles."""
    graphs = [graph.with_features(runner.stack.preprocessor.features) for graph in graphs]
    for graph in graphs:
        _check_support(runner, graph)
    results = [np.repeat(graph.x[None], 1 + len(levels), 0) for graph in graphs]
    for group in runs_of_one_series(graphs):
        runs = [graphs[index] for index in group]
        tiles = [tile for tile in tiles_of(runs, runner.room) if _has_gaps(runs, tile)]
        corrector = _learn(runner, runs, tiles) if tiles and not runner.stack.preprocessor.family.unordered else None
        for tile in tiles:
            block = Block(runner, runs, tile)
            filled = _in_support(block, _filled(block, corrector, levels), nonnegative)
            for piece, columns in zip(tile.pieces, block.columns, strict=True):
                series, steps = np.nonzero(block.wanted[:, columns])
                places = piece.steps.start + steps, block.nodes[series // block.n_features], block.features[series]
                results[group[piece.run]][:, *places] = filled[series, columns.start + steps].T
    return results


def _check_support(runner: ChunkedRunner, graph: TemporalGraph) -> None:
    """While the nodes are still in the user's order, so that an error names the right place."""
    stack, length = runner.stack, max(1, runner.room // graph.n_nodes)
    for start in range(0, len(graph), length):
        load_values(graph[start : start + length], stack.preprocessor.family, stack.layers[0].emission, runner.device)


def _has_gaps(graphs: Sequence[TemporalGraph], tile: Tile) -> bool:
    nodes = tile.nodes[tile.is_own]
    return any(
        (np.isnan(graph.x[steps][own][:, nodes]).any(2) & graph.present[steps][own][:, nodes]).any()
        for graph, steps, own in ((graphs[index], steps, own) for index, steps, own in tile.pieces)
    )


def _learn(runner: ChunkedRunner, graphs: Sequence[TemporalGraph], tiles: Sequence[Tile]) -> Corrector | None:
    """Hide known values of some tiles, and learn from how the clues about them relate to the truth."""
    rng, examples, n_examples, block = np.random.default_rng(0), [], 0, None
    for index in np.resize(rng.permutation(len(tiles)), _MOST_ROUNDS).tolist():
        block = block if block and len(tiles) == 1 else Block(runner, graphs, tiles[index])
        n_series, n_steps = block.x.shape
        hidden = hide_like(block.gaps.reshape(-1, block.n_features, n_steps), rng).reshape(n_series, n_steps)
        visible = np.where(hidden, np.nan, block.x)
        hidden &= ~np.isnan(block.x) & ~np.isnan(visible).all(1, keepdims=True)
        if not hidden.any():
            continue
        clues, units = block.clues(visible, hidden)
        series, steps = np.nonzero(hidden)
        folds = steps * _STRETCHES // n_steps % N_FOLDS
        varies = ~units.is_constant[series, 0]
        examples.append([array[varies] for array in (*clues, units.standardised(block.x)[hidden], folds)])
        if (n_examples := n_examples + int(varies.sum())) >= _EXAMPLES:
            break
    if n_examples < _FEWEST_EXAMPLES:
        return None
    *arrays, truths, folds = map(np.concatenate, zip(*examples, strict=True))
    return Corrector.learn(Clues(*arrays), truths, folds)


def _filled(block: Block, corrector: Corrector | None, levels: Sequence[float]) -> Array:
    """[S, T, 1 + Q]: estimates and quantiles, where the block wants them."""
    is_blank, with_median = np.all(np.isnan(block.x), axis=1), [0.5, *levels]
    by_model = block.wanted & is_blank[:, None] if corrector else block.wanted
    filled = np.repeat(block.x[..., None], len(with_median), 2)
    if by_model.any():
        filled[by_model] = block.from_model(block.x, by_model, levels)[by_model]
    if corrector and (wanted := block.wanted & ~by_model).any():
        clues, units = block.clues(block.x, wanted)
        series = np.nonzero(wanted)[0]
        filled[wanted] = units.restored(at_scores(corrector.quantiles(clues), ndtri(with_median)), series)
        constants = np.fmax.reduce(block.x[units.is_constant[:, 0]], 1)
        filled[units.is_constant[:, 0]] = constants[:, None, None]
    if is_blank.any() and not block.runner.stack.preprocessor.family.unordered:
        for feature in range(block.n_features):
            own = slice(feature, None, block.n_features)
            _copy_neighbours(filled[own], is_blank[own], block.is_new[own], block.links, with_median)
    return filled


def _copy_neighbours(filled: Array, is_blank: Array, is_new: Array, links: Array, levels: Sequence[float]) -> None:
    """Fill one feature's series of which nothing is known with the mean of their neighbours, or else of all others.

    The quantiles add the errors that this rule makes on the other series.
    """
    roots = signed_root(filled[..., 0])
    seen, values = ~np.isnan(roots) & ~is_blank[:, None], np.nan_to_num(roots)
    others = ~np.eye(len(links), dtype=bool)
    weights = others * (links + 1e-6)
    total = weights @ seen
    copied = weights @ (values * seen) / np.where(total > 0, total, np.nan)
    errors = (values - copied)[seen & (total > 0)]
    if len(errors) >= _FEWEST_EXAMPLES:
        targets = (is_blank & is_new)[:, None] & (total > 0)
        quantiles = copied[targets][:, None] + np.quantile(errors, levels)
        filled[targets] = quantiles * np.abs(quantiles)


def _in_support(block: Block, filled: Array, nonnegative: bool) -> Array:
    """Whole numbers stay whole, and what was never negative stays so."""
    preprocessor, features = block.runner.stack.preprocessor, block.features
    family, seen = preprocessor.family, ~np.isnan(block.x)
    if family.unordered:
        return filled
    series = pd.DataFrame({"least": np.fmin.reduce(block.x, 1), "most": np.fmax.reduce(block.x, 1)})
    series = series.assign(n_seen=seen.sum(1), n_whole=np.sum(block.x == block.x.round(), 1))
    pooled = series.groupby(features).agg({"least": "min", "most": "max", "n_seen": "sum", "n_whole": "sum"})
    least, most, n_seen, n_whole = pooled.to_numpy()[features].T
    is_whole = family.discrete | ((n_whole == n_seen) & (n_seen >= _FEWEST_EXAMPLES))
    filled[is_whole] = filled[is_whole].round() + 0.0  # adding turns -0.0 into 0.0
    if not family.standardised and not isinstance(family, Tracked):  # its support may have bounds that only it knows
        is_known = n_seen >= _FEWEST_EXAMPLES
        filled[is_known] = filled[is_known].clip(least[is_known, None, None], most[is_known, None, None])
    never_negative = np.array(preprocessor.nonnegative)[features] if preprocessor.nonnegative else least >= 0
    is_bounded = nonnegative & never_negative & ~(series["least"].to_numpy() < 0)
    filled[is_bounded] = filled[is_bounded].clip(min=0)
    return filled
