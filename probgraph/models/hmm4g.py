"""The HMM4G estimator: its settings, and its fit."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from probgraph._core.choices import CONTEXTS, SCALES
from probgraph._core.devices import DTYPES, choose_device
from probgraph._core.progress import Report, bars
from probgraph._core.typing import StrPath
from probgraph._core.validation import check_choice, check_integer, check_number, check_numbers, seeded_generator
from probgraph.data.graph import TemporalGraph
from probgraph.data.graph_lists import Graphs, as_graph_list
from probgraph.emissions import Emission
from probgraph.emissions.registry import NAMES, built_in
from probgraph.fitting.em import Fitted, LayerData, Schedule, fit_layer, start_layer
from probgraph.fitting.sources import InBlocks, InMemory
from probgraph.inference.chunking import capacity, fits, working_bytes
from probgraph.inference.embedding import EmbeddingSpec
from probgraph.inference.preprocessor import Preprocessor
from probgraph.inference.stack import Stack
from probgraph.io.checkpoints import Checkpoint
from probgraph.io.format import Saved, restore_settings
from probgraph.io.stack import describe_stack, rebuild_stack
from probgraph.kernels.contract import MAX_STATES
from probgraph.models.base import BaseHMM4G
from probgraph.models.settings import HMM4GSettings
from probgraph.preprocessing.regressors import Past
from probgraph.preprocessing.seasonality import seasons_of

_MOST_LAGS = 100
_NOT_IN_THE_FIT = ("embedding", "memory", "device", "max_gigabytes", "verbose")


@dataclass(eq=False, repr=False)
class HMM4G(HMM4GSettings, BaseHMM4G):
    """A stack of input-output hidden Markov models on a temporal graph, fitted without labels.

    Layer 0 is an HMM that all nodes share. Each later layer lets the neighbours' states in the layer
    below steer its transitions. `embedding`, `memory`, `device` and `max_gigabytes` may be changed after a fit.

    Parameters
    ----------
    n_states : hidden states per layer, from 1 to 64.
    n_layers : depth of the stack.
    max_iter : most EM iterations per layer.
    tol : a layer stops when its objective per observed node-step gains less than this. 0 never stops early.
    emission : "gaussian" (diagonal), "full_gaussian", "poisson", "bernoulli", "categorical", or an `Emission`.
    context : "lagged" reads neighbours at the previous step, which makes every layer a true density.
        "concurrent" reads them at the same step, as the paper does, and has only a pseudo-likelihood.
    embedding : "unibigram" (C + C*C values per layer) or "unigram" (C values).
    use_weights : whether edge weights shape the context and the neighbours' lags.
    scale : "pooled" standardises each feature over all nodes, "node" for each node label separately.
    lags : how many of a node's past values, and up to 4 of its neighbours' mean, enter a Gaussian's mean.
    season : a period in steps, or several, whose Fourier terms enter a Gaussian's mean.
    decays : with `lags`, the decay per step of each average of the past that enters the mean too.
    shrinkage : with `lags` or `season`, the precision of the prior that pulls all states towards the same slopes.
    memory : the decay per step of each average of past states that is appended to the embedding.
    pseudocount : prior count added to each initial, transition and category probability.
    min_variance : floor of a state's variance, as a fraction of the feature's variance in training.
    dtype : "float32", or "float64" on the CPU.
    device : "auto", "cpu", "cuda" or "cuda:N".
    max_gigabytes : about how much to hold at once; larger data goes in blocks. None is 2, or half of a GPU.
    random_state : seed of the starting parameters; None draws a fresh one.
    verbose : whether to show a progress bar; None shows one on a terminal.

    Attributes
    ----------
    history_ : per layer, the objective at the start of each iteration: log-likelihood plus log-prior,
        per observed node-step.
    stop_reasons_ : per layer, "converged" or "max_iter".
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
        check_choice("scale", self.scale, SCALES)
        EmbeddingSpec.of(self.embedding, self.memory)
        # Below these, probabilities and squared distances leave the range in which float32 is exact.
        check_number("pseudocount", self.pseudocount, 1e-13)
        check_number("min_variance", self.min_variance, 1e-11)
        check_choice("dtype", self.dtype, DTYPES)

    def _past(self) -> Past | None:
        lags, seasons = check_integer("lags", self.lags, 0, _MOST_LAGS), seasons_of(self.season)
        if not lags and not seasons:
            return None
        if self.emission != "gaussian":
            raise ValueError(f"lags and season need emission='gaussian', not {self.emission!r}.")
        return Past(lags, check_numbers("decays", self.decays, 0, 1), seasons)

    def _family(self, past: Past | None) -> Emission:
        family: Any = self.emission() if isinstance(self.emission, type) else copy.deepcopy(self.emission)
        if not isinstance(family, Emission):
            name = check_choice("emission", family, NAMES)
            n_regressors, shrinkage = len(past.names) if past else 0, check_number("shrinkage", self.shrinkage, 0)
            family = built_in(name, float(self.pseudocount), float(self.min_variance), n_regressors, shrinkage)
        if self.scale == "node" and not family.standardised:
            raise ValueError(f"scale='node' needs a Gaussian emission: {type(family).__name__} does not scale values.")
        return family

    def fit(self, graphs: Graphs, y: None = None, *, checkpoint: StrPath | None = None) -> Self:
        """Fit the layers one after another by EM. Graphs in a list may differ in steps and nodes.

        With `checkpoint`, progress is kept in that file, and a fit that finds it there goes on from it.
        """
        self._check_settings()
        items, past, dtype, rng = (
            as_graph_list(graphs),
            self._past(),
            DTYPES[self.dtype],
            seeded_generator(self.random_state),
        )
        device, lagged = choose_device(self.device, dtype), self.context == "lagged"
        room = self._training_room(items, device, len(past.names) if past else 0)
        settings = {name: value for name, value in self.get_params(deep=False).items() if name not in _NOT_IN_THE_FIT}
        progress = Checkpoint(checkpoint, settings, items)
        preprocessor, sample = Preprocessor.learn(
            items, self._family(past), self.scale == "node", past, self.use_weights, dtype, device, room
        )
        source = (
            InMemory(items, preprocessor, lagged, device)
            if fits(items, room)
            else InBlocks(items, preprocessor, lagged, device, room)
        )
        schedule, titles = (
            Schedule(self.max_iter, self.tol, self.pseudocount),
            [f"layer {n}" for n in range(self.n_layers)],
        )
        with bars(self.verbose if items[0].ranks.rank == 0 else False, titles, self._steps_per_layer()) as report:

            def watch(fitted: Fitted) -> None:
                progress.note(fitted)
                report(fitted.layer.depth, f"objective {fitted.history[-1]:.4f}")

            for depth in range(self.n_layers):
                # Drawn even for a finished layer, so that the later ones start as they would have.
                fresh, own_rng = start_layer(depth, preprocessor.family, sample, self.n_states, rng), rng.spawn(1)[0]
                start = progress.layers[depth] if depth < len(progress.layers) else Fitted(fresh, [], "")
                if not start.stop_reason:
                    data = source.for_layer([item.layer for item in progress.layers[:depth]], self.n_states)
                    watch(self._refine(fit_layer(start, data, schedule, watch), data, own_rng, report))
                    del data  # free its contexts before the next are made
        fitted = progress.layers
        self._stack = Stack(preprocessor, lagged, [item.layer for item in fitted])
        self.history_, self.stop_reasons_ = [item.history for item in fitted], [item.stop_reason for item in fitted]
        self._fitted_with = self.get_params(deep=False)
        return self

    def _training_room(self, graphs: list[TemporalGraph], device: torch.device, n_regressors: int) -> int:
        return capacity(self.max_gigabytes, device, working_bytes(graphs[0].n_features, self.n_states, n_regressors))

    def _steps_per_layer(self) -> int:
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
