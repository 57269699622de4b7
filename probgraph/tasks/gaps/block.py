"""One tile's values side by side as series, and what the hidden Markov model and the graph say of them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probgraph._core.typing import Array
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import Clock
from probgraph.inference.chunking import ChunkedRunner
from probgraph.inference.predictive import MixtureRows
from probgraph.preprocessing.aggregation import Neighbours
from probgraph.preprocessing.seasonality import calendar_seasons
from probgraph.preprocessing.tracking import Tracker
from probgraph.tasks.gaps.clues import Clues, Evidence, gather_clues
from probgraph.tasks.gaps.series import Units, sentinels
from probgraph.tasks.gaps.tiles import Tile

_LEAD = 16  # unknown steps around each run, over which the next run is forgotten and a field settles
_FEWEST_CYCLES = 3


def _best_guess(smoothed: MixtureRows, x: Tensor) -> Tensor:
    """[M, F]: the mean given the observed features, or the likeliest category."""
    family, parameters, weights, inputs, _ = smoothed
    if not family.unordered:
        return smoothed.bounded(smoothed.average(family.conditional_mean(parameters, x, **inputs)))
    likeliest = smoothed.category_probabilities(weights[..., None].expand(-1, -1, x.shape[1])).argmax(2)
    return family.categories(parameters).T.gather(0, likeliest)


class Block:
    """Arrays are [S, T]: a row for each node and feature, and the tile's pieces one after another."""

    def __init__(self, runner: ChunkedRunner, graphs: Sequence[TemporalGraph], tile: Tile) -> None:
        self.runner = runner
        whole = [graphs[piece.run][piece.steps] for piece in tile.pieces]
        values = np.concatenate([np.where(g.present[:, tile.nodes, None], g.x[:, tile.nodes], np.nan) for g in whole])
        # The fullest nodes come first, since each is explained by earlier ones. The user's order plays no part.
        order = np.lexsort([np.nansum(values, (0, 2)), np.isnan(values).sum((0, 2))])
        self.nodes, self.links = tile.nodes[order], tile.links[order][:, order].toarray() > 0
        self.parts = [graph.select_nodes(graph.nodes[self.nodes]) for graph in whole]
        self.n_features = values.shape[2]
        self.features = np.tile(np.arange(self.n_features), len(order))
        stops = np.cumsum([_LEAD + len(part) for part in self.parts])
        self.columns = [slice(stop - len(part), stop) for stop, part in zip(stops, self.parts, strict=True)]

        self.gaps = self._joined([np.isnan(part.x) & part.present[..., None] for part in self.parts], False)
        self.wanted = np.zeros_like(self.gaps)
        for columns, piece in zip(self.columns, tile.pieces, strict=True):
            self.wanted[:, columns][:, piece.own] = tile.is_own[order].repeat(self.n_features)[:, None]
        self.wanted &= self.gaps
        self.x = self._joined([part.where_present(part.x).astype(float) for part in self.parts], np.nan)
        for feature in range(0 if runner.stack.preprocessor.family.unordered else self.n_features):
            series = self.x[feature :: self.n_features]
            series[sentinels(series.T).T] = np.nan

    def _joined(self, arrays: Sequence[Array], blank: float) -> Array:
        """From each part's [t, n, F, ...]."""
        lead = np.full((_LEAD, *arrays[0].shape[1:]), blank, arrays[0].dtype)
        joined = np.concatenate([lead, *(rows for array in arrays for rows in (array, lead))])
        return np.ascontiguousarray(joined.reshape(len(joined), -1, *joined.shape[3:]).swapaxes(0, 1))

    def _split(self, series: Array) -> Iterator[tuple[TemporalGraph, Array]]:
        """Each part, with its [t, n, F] of `series`."""
        for part, columns in zip(self.parts, self.columns, strict=True):
            yield part, np.ascontiguousarray(series[:, columns].T).reshape(part.x.shape)

    def from_model(self, x: Array, wanted: Array, levels: Sequence[float] = ()) -> Array:
        """[S, T, 1 + Q]: the means and quantiles of the smoothed distributions given `x`, where `wanted`."""
        stack, results = self.runner.stack, []
        batch = self.runner.whole([part.replace(x=values) for part, values in self._split(x)])
        mixtures = stack.mixtures(batch, stack.smooth(batch))
        for graph, mixture, (_, entries) in zip(batch.graphs, mixtures, self._split(wanted), strict=True):
            result = graph.x.repeat(1 + len(levels), 1, 1, 1)
            if (rows := torch.from_numpy(entries.any(2)).to(result.device)).any():
                chosen = mixture.select(itemgetter((None, rows)))
                result[0, rows] = chosen.map(_best_guess, graph.x[None, rows])[0]
                if levels:
                    result[1:, rows] = chosen.quantiles(levels)[0]
            results.append(graph.in_user_units(result).movedim(0, 3).cpu().numpy())
        return self._joined(results, np.nan)

    @property
    def is_new(self) -> Array:
        """[S]: whether the model has no level of its own for a series."""
        from probgraph.preprocessing.tracking_kernel import IS_KNOWN

        preprocessor, part = self.runner.stack.preprocessor, self.parts[0]
        if isinstance(preprocessor.regressors, Tracker):
            return preprocessor.regressors.facts_of(part).usual[..., IS_KNOWN].ravel() == 0
        centre, _ = preprocessor.scaling.of(part.nodes, torch.device("cpu"))
        return (centre == preprocessor.scaling.centre[-1]).expand(part.n_nodes, -1).numpy().ravel()

    def _from_neighbours(self, z: Array) -> Array:
        """The mean over each step's own edges."""
        use_weights, cpu = self.runner.stack.preprocessor.use_weights, torch.device("cpu")
        means = [
            Neighbours(part.flat_edges, part.n_nodes, use_weights, cpu).mean(torch.from_numpy(values)).numpy()
            for part, values in self._split(z)
        ]
        return self._joined(means, np.nan)

    @cached_property
    def _calendar(self) -> tuple[list[int], Array]:
        """The whole seasons at which the columns repeat; and each column's place [2, T] in the two shortest seasons."""
        regressors, times = self.runner.stack.preprocessor.regressors, [part.times for part in self.parts]
        found = (regressors and regressors.seasons) or calendar_seasons(times)
        seasons = sorted(round(season) for season in found)
        longest = max(times, key=len)
        clock, phases = Clock.of(longest, longest[:1]), np.zeros((2, self.x.shape[1]), int)
        for own, columns in zip(times, self.columns, strict=True):
            for row, season in zip(phases, seasons, strict=False):
                row[columns] = (clock.position(own[:1]) + np.arange(len(own))) % season
        return [season for season in seasons[:2] if _FEWEST_CYCLES * season <= len(longest)], phases

    def clues(self, x: Array, wanted: Array) -> tuple[Clues, Units]:
        """For the `wanted` entries, which are missing in `x`."""
        units = Units.of(x, self.features)
        z = np.where(units.is_constant, np.nan, units.standardised(x))
        guesses = units.standardised(self.from_model(x, wanted)[..., 0]), self._from_neighbours(z)
        linked = np.kron(self.links, np.eye(self.n_features, dtype=bool))
        linked |= np.kron(np.eye(len(self.links), dtype=bool), np.ones((self.n_features,) * 2, bool))
        # Where 0 lies, how often a series is there, and how it compares with the others.
        sizes = pd.DataFrame(np.hstack([units.centre, units.spread])).groupby(self.features).rank(pct=True)
        zeros = np.sum(x == 0, 1) / np.sum(~np.isnan(x), 1).clip(min=1)
        traits = np.column_stack([np.arcsinh(units.centre / units.spread), zeros, sizes, self.features])
        return gather_clues(Evidence(z, guesses, linked, self.features, traits, *self._calendar), wanted), units
