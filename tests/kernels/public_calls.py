"""Every public method of every kind of model, on a GPU beside the CPU. The tests and benchmarks/gpu.py share this.

Methods are found by inspection and get their arguments by name, so a new one is covered as soon as it exists.
"""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import probgraph as pg
from tests.oracles.models import FAMILIES, family_graph, random_graph

CRPS_BY_DRAWS = {"poisson", "bernoulli", "categorical"}  # and each device has its own random numbers
WITH_TIES = {"decode", "predict_quantile", "impute_quantile"}  # rounding may break a few the other way
NOT_ON_A_DEVICE = {*dir(BaseEstimator), "fit", "fit_transform", "adjust_priors", "pyro_layer", "build", "snapshots"}


def with_covariates(graph):
    return graph.replace(covariates={"holiday": np.arange(len(graph)) % 3 == 0})


def cases(n_steps=8, n_nodes=4, n_states=2):
    """By name, a function that gives an unfitted model and its graph."""
    size, small = (n_steps, n_nodes), {"n_states": n_states, "n_layers": 2, "max_iter": 2, "tol": 0}

    def hmm(family, kind="HMM4G", change=lambda graph: graph, **settings):
        return lambda: (getattr(pg, kind)(**small | FAMILIES[family] | settings), change(family_graph(family, *size)))

    def network(name):
        return lambda: (pg.neural.MODELS[name](max_epochs=1, head="gaussian"), random_graph(*size))

    variational = {"kind": "VariationalHMM4G", "n_steps": 2, "n_draws": 2, "batch_size": 1}
    return {
        **{family: hmm(family) for family in FAMILIES},
        "seasons and covariates": hmm("gaussian", change=with_covariates, season=4, memory=[0.5]),
        "lags and covariates": hmm("poisson", change=with_covariates, emission="gaussian", lags=1, root=2),
        "in blocks": hmm("gaussian", max_gigabytes=100e-9 * n_steps * n_nodes),
        "lags in blocks": hmm("autoregressive", max_gigabytes=1000e-9 * n_steps * n_nodes),
        "auto": lambda: (pg.AutoHMM4G(), random_graph(*size, 1, timed=False, ragged=False)),
        "links": lambda: (pg.LinkHMM4G(**small, n_positions=2), random_graph(*size)),
        **{f"variational {family}": hmm(family, **variational) for family in ("gaussian", "autoregressive")},
        **{name: network(name) for name in pg.neural.MODELS},
    }


def arguments_for(method, graph, folder):
    known = {"covariates": {"holiday": [0, 1, 0]}} if graph.covariates is not None else {}
    if method.__name__ == "update":
        return {"x": graph.x[-1], "edges": [[0, 1], [1, 0]]} | (known and {"covariates": {"holiday": 1}})
    known |= {"graphs": graph, "graph": graph, "q": [0.1, 0.9], "horizon": 3, "n_steps": 3, "n_samples": 4}
    known |= {"n_nodes": graph.n_nodes, "pairs": [[0, 1], [1, 2]], "path": folder / "saved", "n_draws": 2}
    parameters = inspect.signature(method).parameters
    if "n_nodes" in parameters:
        known["edges"] = [[0, 1], [1, 0]]
    return {name: value for name, value in known.items() if name in parameters}


def numbers_in(result):
    """A result of any kind, as a list of arrays."""
    if isinstance(result, pd.DataFrame):  # by column, since near ties may order the rows otherwise
        return [np.sort(result.select_dtypes(float).to_numpy(), 0)]
    if isinstance(result, pg.TemporalGraph):
        return [result.x]
    if isinstance(result, pg.Forecast):
        return [result.mean[0], result.quantile(0.9)[0], np.isfinite(result.samples)]  # the first step is exact
    if isinstance(result, dict):
        return numbers_in(list(result.values()))
    if isinstance(result, tuple | list | Iterator):
        return [array for item in result for array in numbers_in(item)]
    return [np.asarray(result)] if isinstance(result, float | np.ndarray) else []


def answers(subject, graph, folder, skipped=()):
    """Each public method's name and numbers; then those of what it streams, and of what it saves."""
    for name, _ in inspect.getmembers(type(subject), inspect.isfunction):
        if not name.startswith(("_", "set_")) and name not in NOT_ON_A_DEVICE and name not in skipped:
            method = getattr(subject, name)
            result = method(**arguments_for(method, graph, folder))
            yield name, numbers_in(result)
            if name == "stream":
                yield from answers(result, graph, folder)
                resumed = pg.load(folder / "saved", subject.device)
                yield "update", numbers_in(resumed.update(**arguments_for(resumed.update, graph, folder)))
    if hasattr(subject, "transform"):
        subject.save(folder / "saved")
        yield "transform", numbers_in(pg.load(folder / "saved", subject.device).transform([graph, graph[:5]]))
        if "pool" in inspect.signature(subject.transform).parameters:
            yield "transform", numbers_in(subject.transform(graph, pool="mean"))


def check_against_cpu(model, graph, folder, tolerance, gpu=None, skipped=()):
    """Fit on both devices, and then ask one fitted model everything on both. Gives the number of calls.

    `gpu` is a context for the GPU's part, if that is simulated. `skipped` names methods to leave out.
    """
    with gpu or nullcontext():
        fitted = clone(model).set_params(device="cuda", verbose=False).fit(graph)
        on_gpu = list(answers(fitted, graph, folder, skipped))
    on_cpu = list(answers(fitted.set_params(device="cpu"), graph, folder, skipped))
    if not isinstance(model, pg.AutoHMM4G):  # its search compares drawn paths
        on_gpu.append(("fit", numbers_in(fitted.history_)))
        on_cpu.append(("fit", numbers_in(clone(fitted).fit(graph).history_)))

    for (name, actual), (_, expected) in zip(on_gpu, on_cpu, strict=True):
        for ours, theirs in zip(actual, expected, strict=True):
            if name == "sample" or (name.startswith("crps") and getattr(model, "emission", "") in CRPS_BY_DRAWS):
                assert_array_equal(np.isfinite(ours), np.isfinite(theirs), err_msg=name)
            elif name in WITH_TIES:
                assert np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True).mean() > 0.98, name
            else:
                assert_allclose(ours, theirs, tolerance, tolerance, err_msg=name)
    return len(on_gpu)
