"""What a fit learns from the training values before its first layer: scales, regressors, and where EM starts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from probgraph._core.tensors import is_observed, to_tensor
from probgraph.data.graph import TemporalGraph
from probgraph.data.timeline import Clock
from probgraph.emissions.base import Emission
from probgraph.emissions.distinct import distinct_rows
from probgraph.emissions.tracked import Tracked
from probgraph.fitting.calibration import Block, learn_tracker
from probgraph.inference.preprocessor import CovariateScaling, Preprocessor, load_values
from probgraph.preprocessing.regressors import Regressors
from probgraph.preprocessing.scaling import Scaling
from probgraph.preprocessing.seasonality import Calendar, position_on
from probgraph.preprocessing.subsample import representative_sample
from probgraph.preprocessing.tracking import Tracker


class TrainingValues:
    """The training values in blocks of nodes, which can be read many times. They are kept only if all fit in `room`."""

    def __init__(self, graphs: Sequence[TemporalGraph], family: Emission, device: torch.device, room: int) -> None:
        self.graphs, self.family, self.device = graphs, family, device
        self.features, self.ranks = graphs[0].features, graphs[0].ranks
        blocks = [_node_blocks(graph.with_features(self.features), room) for graph in graphs]
        self._parts = [part for parts in blocks for part in parts]
        self._indices = [index for index, parts in enumerate(blocks) for _ in parts]
        self._scaling: Scaling | None = None
        self._kept: list[Tensor] = []
        if sum(part.present.size for part in self._parts) <= room:
            self._kept = list(self.blocks())

    def blocks(self) -> Iterable[Tensor]:
        """Each [T, n, F]; standardised, once `standardise` has been called."""
        return self._kept or (self._scaled(part, self._load(part)) for part in self._parts)

    def labelled(self, covariates: CovariateScaling | None, clock: Clock | None) -> Iterator[Block]:
        """The blocks, with all that a tracker learns from."""
        for index, part, x in zip(self._indices, self._parts, self.blocks(), strict=True):
            known = covariates.standardised(covariates.of(part), torch.device("cpu")).numpy() if covariates else None
            yield Block(index, part, x.cpu().numpy(), known, position_on(clock, part) if clock else 0)

    def never_negative(self) -> list[bool]:
        """Per feature."""
        found = torch.stack([(x < 0).view(torch.uint8).amax(0).amax(0) for x in self.blocks()]).sum(0)
        return (self.ranks.all_reduce([found])[0] == 0).tolist()

    def covariate_scaling(self) -> CovariateScaling:
        unscaled = CovariateScaling(self.graphs[0].covariate_names, Scaling.identity(0))
        blocks = (to_tensor(unscaled.of(part), self.device).double() for part in self._parts)
        return unscaled._replace(scaling=Scaling.learn(blocks, None, self.ranks))

    def standardise(self, scaling: Scaling) -> None:
        self._scaling = scaling
        for part, x in zip(self._parts, self._kept, strict=False):
            self._scaled(part, x)

    def _load(self, part: TemporalGraph) -> Tensor:
        return load_values(part, self.family, None, self.device)[0]

    def _scaled(self, part: TemporalGraph, x: Tensor) -> Tensor:
        if self._scaling is None:
            return x
        centre, spread = self._scaling.of(part.nodes, self.device)
        return x.sub_(centre).div_(spread)

    def require_every_feature(self) -> None:
        counts = torch.stack([is_observed(x).sum((0, 1)) for x in self.blocks()]).sum(0)
        (counts,) = self.ranks.all_reduce([counts])
        if not counts.all():
            feature = self.features.tolist()[int(counts.argmin())]
            raise ValueError(f"Feature {feature!r} is never observed, so there is nothing to learn it from.")

    def sample(self) -> Tensor:
        """Rows [M, F] for EM to start from, on the CPU."""
        (n_rows,) = self.ranks.all_reduce([torch.tensor(sum(part.present.size for part in self._parts))])
        sample = representative_sample((x.flatten(0, 1) for x in self.blocks()), int(n_rows), self.ranks)
        if not self.family.unordered:
            return sample
        # No category may be left out.
        found = torch.cat([distinct_rows(x.flatten(0, 1))[0].cpu() for x in self.blocks()])
        found, _ = distinct_rows(self.ranks.all_gather(found))
        return torch.cat([sample, found[is_observed(found).any(1)]])


def learn_preprocessor(
    values: TrainingValues,
    regressors: Regressors | Tracker | None,
    *,
    per_node: bool,
    use_weights: bool,
    nonnegative: bool,
    dtype: torch.dtype,
) -> Preprocessor:
    """The rules that prepare every later graph. It leaves `values` standardised by them."""
    values.require_every_feature()
    family, scaling = values.family, Scaling.identity(len(values.features))
    bounded = values.never_negative() if nonnegative and not family.unordered else []
    if family.standardised:
        labels = [graph.nodes for graph in values.graphs] if per_node else None
        scaling = Scaling.learn(values.blocks(), labels, values.ranks)
        values.standardise(scaling)
    longest = max(values.graphs, key=len)
    clock = Clock.of(longest.times, longest.origin)
    covariates = values.covariate_scaling() if any(graph.covariates is not None for graph in values.graphs) else None
    if isinstance(regressors, Tracker):
        assert isinstance(family, Tracked)
        regressors = replace(regressors, calendar=Calendar.of(regressors.seasons, longest.times, longest.first_step))
        blocks = partial(values.labelled, covariates, clock if regressors.seasons else None)
        regressors = learn_tracker(regressors, blocks, list(values.graphs), values.ranks)
        family = replace(family, knees=regressors.root.knees, first_slopes=regressors.fitted["slopes"].tolist())
    elif regressors:
        regressors = regressors.learned(values.blocks, values.ranks)
    return Preprocessor(family, values.features, scaling, regressors, clock, use_weights, dtype, bounded, covariates)


def _node_blocks(graph: TemporalGraph, room: int) -> list[TemporalGraph]:
    """The graph's values in blocks of nodes, each of about `room` node-steps."""
    size = max(1, room // len(graph))
    if size >= graph.n_nodes:
        return [graph]
    values = graph.replace(edges=None)
    return [values.select_nodes(slice(start, start + size)) for start in range(0, graph.n_nodes, size)]
