"""The HMM4G estimator: its settings, and its fit."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from probgraph._core.choices import CONTEXTS, EMISSIONS, SCALES
from probgraph._core.devices import DTYPES
from probgraph._core.progress import Report, bars
from probgraph._core.typing import StrPath
from probgraph._core.validation import check_choice, check_integer, check_number, check_numbers, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.emissions import Emission
from probgraph.emissions.registry import built_in
from probgraph.emissions.tracked import Counts, Tracked
from probgraph.fitting.copula import learn_dependence
from probgraph.fitting.em import Fitted, LayerData, Schedule, fit_layer, start_layer
from probgraph.fitting.numbering import from_low_to_high
from probgraph.fitting.sources import InBlocks, InMemory
from probgraph.fitting.survey import TrainingValues, learn_preprocessor
from probgraph.inference.chunking import ChunkedRunner, capacity, device_for, fits, working_bytes
from probgraph.inference.context import Context
from probgraph.inference.dependence import Dependence
from probgraph.inference.embedding import EmbeddingSpec
from probgraph.inference.stack import Stack
from probgraph.io.checkpoints import Checkpoint
from probgraph.io.format import Saved, restore_settings
from probgraph.io.stack import describe_stack, rebuild_stack
from probgraph.kernels.contract import MAX_STATES
from probgraph.models.base import BaseHMM4G
from probgraph.models.settings import HMM4GSettings
from probgraph.preprocessing.regressors import Covariates, Lags, Regressors, Seasons
from probgraph.preprocessing.seasonality import Calendar, seasons_of
from probgraph.preprocessing.tracking import Tracker

_MOST_LAGS = 100
_HIGHEST_ROOT = 4
_NOT_IN_THE_FIT = ("embedding", "memory", "device", "max_gigabytes", "verbose")


@dataclass(eq=False, repr=False)
class HMM4G(BaseHMM4G, HMM4GSettings):
    """A stack of input-output hidden Markov models on a temporal graph, fitted without labels.

    Layer 0 is an HMM that all nodes share. Each later layer lets the neighbours' states in the layer below steer its
    transitions. After `fit`, call:

    - `transform` for node embeddings, and `describe_states`, `filter`, `smooth` or `decode` for the hidden states;
    - `score` and `score_samples` for log-likelihoods, and `anomalies` for the unusual values;
    - `forecast` and `predict` for the future, `impute` for gaps, and `stream` to go on step by step;
    - `save`, and later `probgraph.load`.

    `embedding`, `memory`, `device` and `max_gigabytes` may be changed after a fit.

    Parameters
    ----------
    n_states : int
        Hidden states per layer, from 1 to 64.
    n_layers : int
        Depth of the stack.
    max_iter : int
        Most EM iterations per layer.
    tol : float
        A layer stops when its objective per observed node-step gains less than this. 0 never stops early.
    emission : {"gaussian", "full_gaussian", "counts", "poisson", "bernoulli", "categorical"} or Emission
        The distribution of a node's values given its state. With lags, a season or covariates, "poisson" is "counts".
    context : {"lagged", "concurrent"}
        "lagged" reads neighbours at the previous step, which makes every layer a true density. "concurrent" reads
        them at the same step, as the paper does, and has only a pseudo-likelihood.
    embedding : {"unibigram", "unigram"}
        Whether each layer gives C + C*C values, or C.
    use_weights : bool
        Whether edge weights shape the context and the neighbours' lags.
    scale : {"pooled", "node"}
        Without lags, whether each feature is standardised over all nodes, or for each node label separately.
    lags : int
        How many of a node's past values enter a state's mean. With any, each node is followed at its own level and
        scale, and its neighbours' latest values enter too.
    season : float or list of float, optional
        Periods in steps. With lags, each node has its own profile of them.
    root : int, optional
        With lags, the model is of this root of the values, from 1 to 4. None is 2 for counts, and else 1.
    nonnegative : bool
        Whether predictions stop at 0 for a feature that was never negative in training, until a node's is.
    decays : list of float
        With `lags`, the decay per step of each average of the past that enters the mean too.
    shrinkage : float
        With `lags` or `season`, the precision of the prior that pulls all states towards the same slopes.
    memory : list of float
        The decay per step of each average of past states that is appended to the embedding.
    pseudocount : float
        Prior count added to each initial, transition and category probability.
    min_variance : float
        Floor of a state's variance, as a fraction of the feature's variance in training or, with lags, of the node's.
    dtype : {"float32", "float64"}
        The precision of the recursions. "float64" runs on the CPU only.
    device : str
        "auto", "cpu", "cuda" or "cuda:N". "auto" takes a working GPU for large graphs only.
    max_gigabytes : float, optional
        About how much to hold at once; larger data goes in blocks. None is 2, or half of a GPU's free memory.
    random_state : int or None
        Seed of the starting parameters; None draws a fresh one.
    verbose : bool, optional
        Whether to show a progress bar; None shows one on a terminal.

    Attributes
    ----------
    history_ : list of lists of float
        Per layer, the objective at the start of each iteration: log-likelihood plus log-prior, per observed node-step.
    stop_reasons_ : list of str
        Per layer, "converged" or "max_iter".

    Examples
    --------
    >>> graph = pg.datasets.simulate_outbreak(n_nodes=20, n_steps=60)
    >>> model = pg.HMM4G(n_states=3, n_layers=2).fit(graph[:50])
    >>> model.transform(graph).shape
    (60, 20, 24)
    >>> held_out_log_likelihood = model.score(graph, start=50)
    >>> model.forecast(graph, horizon=4).mean.shape
    (4, 20, 1)
    """

    _KIND = "HMM4G"  # in a saved file

    def _check_settings(self) -> None:
        check_integer("n_states", self.n_states, 1, MAX_STATES)
        check_integer("n_layers", self.n_layers, 1)
        check_integer("max_iter", self.max_iter, 1)
        if self.tol != 0:
            check_number("tol", self.tol, 0)
        check_choice("context", self.context, CONTEXTS)
        check_choice("use_weights", self.use_weights, (True, False))
        check_choice("nonnegative", self.nonnegative, (True, False))
        if self.root is not None:
            check_integer("root", self.root, 1, _HIGHEST_ROOT)
        check_choice("scale", self.scale, SCALES)
        EmbeddingSpec.of(self.embedding, self.memory)
        check_number("shrinkage", self.shrinkage, 0)
        # Below these, probabilities and squared distances leave the range in which float32 is exact.
        check_number("pseudocount", self.pseudocount, 1e-13)
        check_number("min_variance", self.min_variance, 1e-11)
        check_choice("dtype", self.dtype, DTYPES)

    def _family_and_regressors(self, graph: TemporalGraph) -> tuple[Emission, Regressors | Tracker | None]:
        """The built-in families follow each node's level once they have lags. Others regress on the values as given."""
        lags, seasons = check_integer("lags", self.lags, 0, _MOST_LAGS), seasons_of(self.season)
        decays, root = check_numbers("decays", self.decays, 0, 1), self.root
        names = [str(name) for name in graph.covariate_names]
        regressors: Regressors | Tracker | None = Regressors.of(Lags(lags, decays), Seasons(seasons), Covariates(names))
        family: Any = self.emission() if isinstance(self.emission, type) else copy.deepcopy(self.emission)
        if not isinstance(family, Emission):
            name = check_choice("emission", family, EMISSIONS)
            if name == "counts" or (name == "poisson" and regressors):
                family = Counts(self.min_variance, self.shrinkage, root=root or 2)
            elif name == "gaussian" and lags:
                family = Tracked(self.min_variance, self.shrinkage, root=root or 1)
            else:
                family = built_in("autoregressive" if name == "gaussian" and regressors else name, self.get_params())
        if isinstance(family, Tracked):
            regressors = Tracker(lags, decays, Calendar(seasons), family.link, family.discrete)
        elif root not in (None, 1):
            raise ValueError("root needs lags and emission='gaussian', or emission='counts'.")
        elif self.scale == "node" and not family.standardised:
            raise ValueError(f"scale='node' needs a Gaussian emission: {type(family).__name__} does not scale values.")
        return family.with_regressors(regressors.names) if regressors else family, regressors

    def fit(self, graphs: Graphs, y: None = None, *, checkpoint: StrPath | None = None) -> Self:
        """Fit the layers one after another by EM.

        Parameters
        ----------
        graphs : TemporalGraph or list of them
            The training data. Graphs in a list may differ in steps and nodes.
        y : None
            Ignored.
        checkpoint : path, optional
            Progress is kept in this file, and a fit that finds it there goes on from it.

        Returns
        -------
        HMM4G
            This model, fitted.
        """
        self._check_settings()
        items, dtype = as_graph_list(graphs), DTYPES[self.dtype]
        family, regressors = self._family_and_regressors(items[0])
        bytes_each = working_bytes(items[0].n_features, self.n_states, len(regressors.names) if regressors else 0)
        (device, room), rng = self._training_place(items, bytes_each), seeded_generator(self.random_state)
        settings = {name: value for name, value in self.get_params(deep=False).items() if name not in _NOT_IN_THE_FIT}
        progress = Checkpoint(checkpoint, settings, items)

        values = TrainingValues(items, family, device, room)
        preprocessor = learn_preprocessor(
            values,
            regressors,
            per_node=self.scale == "node",
            use_weights=self.use_weights,
            nonnegative=self.nonnegative,
            dtype=dtype,
        )
        family, sample = preprocessor.family, values.sample()
        empty = Stack(replace(preprocessor, is_fitting=True), Context(lagged=self.context == "lagged"), [])
        del values  # the source makes its own copy, in the kernels' layout
        source = InMemory(items, empty, device) if fits(items, room) else InBlocks(items, empty, device, room)

        titles = [f"layer {depth}" for depth in range(self.n_layers)]
        with bars(self.verbose if items[0].ranks.rank == 0 else False, titles, self._steps_per_layer()) as report:
            for depth in range(self.n_layers):
                # Drawn even for a layer that the checkpoint has, so that the later ones start as they would have.
                n_slots = empty.context.n_slots(depth, self.n_states)
                fresh, own_rng = start_layer(depth, n_slots, self.n_states, family, sample, rng), rng.spawn(1)[0]
                start = progress.layers[depth] if depth < len(progress.layers) else Fitted(fresh, [], "")
                if not start.stop_reason:
                    self._fit_layer(start, source, progress, own_rng, report)

        del source
        stack = Stack(preprocessor, empty.context, [fitted.layer for fitted in progress.layers])
        if regressors and stack.context.lagged and not items[0].ranks:  # other models learn it when they forecast
            runner = ChunkedRunner.within(self.max_gigabytes, stack, device)
            stack = replace(stack, dependence=self._dependence(runner, items))
        self._stack = stack
        self.history_ = [fitted.history for fitted in progress.layers]
        self.stop_reasons_ = [fitted.stop_reason for fitted in progress.layers]
        self._fitted_with = self.get_params(deep=False)
        return self

    def _fit_layer(
        self, start: Fitted, source: InMemory | InBlocks, progress: Checkpoint, rng: np.random.Generator, report: Report
    ) -> None:
        """Take one layer from `start` to the end of its fit, and note it in `progress`."""

        def watch(fitted: Fitted) -> None:
            progress.note(fitted)
            report(fitted.layer.depth, f"objective {fitted.history[-1]:.4f}")

        below = [fitted.layer for fitted in progress.layers[: start.layer.depth]]
        data = source.for_layer(below, self.n_states)
        fitted = fit_layer(start, data, Schedule(self.max_iter, self.tol, self.pseudocount), watch)
        layer = from_low_to_high(fitted.layer, source.preprocessor, partial(source.occupancy, below))
        refined = self._refine(fitted._replace(layer=layer), data, rng, report)
        watch(refined._replace(layer=replace(refined.layer, measures=layer.measures)))

    def _training_place(self, graphs: list[TemporalGraph], bytes_each: int) -> tuple[torch.device, int]:
        """The fit's device, and how many node-steps it may hold at once."""
        device = device_for(self.device, DTYPES[self.dtype], graphs)
        return device, capacity(self.max_gigabytes, device, bytes_each, graphs[0].ranks)

    def _dependence(self, runner: ChunkedRunner, graphs: list[TemporalGraph]) -> Dependence:
        return learn_dependence(runner, graphs)

    def _steps_per_layer(self) -> int:
        """The length of a layer's progress bar."""
        return self.max_iter

    def _refine(self, fitted: Fitted, data: LayerData, rng: np.random.Generator, report: Report) -> Fitted:
        """What becomes of EM's layer before the next is built on it."""
        return fitted

    def _to_saved(self) -> Saved:
        description, tensors = describe_stack(self._up_to())
        settings = self._saved_settings()
        settings["emission"] = settings["emission"] if isinstance(settings["emission"], str) else None
        record = {"settings": settings, "history": self.history_, "stop_reasons": self.stop_reasons_}
        return Saved(self._KIND, description | record, tensors)

    @classmethod
    def _from_saved(cls, saved: Saved, device: str, emission: Emission | None) -> Self:
        _, description, tensors = saved
        settings = restore_settings(description["settings"])
        model = cls(**settings).set_params(device=device, emission=settings["emission"] or emission)
        model._stack = rebuild_stack(description, tensors, emission)
        model._fitted_with = model.get_params(deep=False)
        model.history_, model.stop_reasons_ = description["history"], description["stop_reasons"]
        return model
