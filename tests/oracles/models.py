"""A whole HMM4G recomputed from its public parameters with dense float64 NumPy, and graphs to try it on."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import probgraph as pg
from tests.oracles.reference import for_all_nodes, forward_backward


def random_graph(n_steps=12, n_nodes=7, n_features=2, seed=0, *, timed=True, ragged=True, categories=0):
    """With weights, repeated edges and self-loops; if `ragged`, with missing values and absent nodes."""
    rng = np.random.default_rng(seed)
    shape = n_steps, n_nodes, n_features
    x = (
        rng.integers(categories, size=shape) * 1.0
        if categories
        else rng.normal(size=shape) + 3 * rng.integers(2, size=shape)
    )
    present = np.ones(shape[:2], bool)
    if ragged:
        x[rng.random(shape) < 0.15] = np.nan
        present = rng.random(shape[:2]) < 0.85
    edges = [
        rng.integers(n_nodes, size=(2, rng.integers(0 if timed else n_nodes, 2 * n_nodes))) for _ in range(n_steps)
    ]
    weights = [rng.integers(4, size=pairs.shape[1]) * 0.7 for pairs in edges]
    return pg.TemporalGraph(x, *((edges, weights) if timed else (edges[0], weights[0])), present=present)


FAMILIES = {name: {"emission": name} for name in ("gaussian", "full_gaussian", "poisson", "bernoulli", "categorical")}
FAMILIES["autoregressive"] = {"lags": 2, "season": 5, "scale": "node"}
FAMILIES["counts"] = {"emission": "counts", "lags": 1}


def family_graph(family, *args, **options):
    return random_graph(
        *args, categories={"poisson": 9, "counts": 9, "bernoulli": 2, "categorical": 3}.get(family, 0), **options
    )


def replaced(graph, **changes):
    fields = {name: getattr(graph, name) for name in ("x", "edges", "weights", "y", "present", "nodes", "times")}
    return pg.TemporalGraph(**fields | changes)


def adjacency(graph, use_weights):
    """[T, receiver, sender], from present senders only."""
    matrices = np.zeros((graph.n_steps, graph.n_nodes, graph.n_nodes))
    edges, weights = graph.edges, graph.weights if use_weights else None
    for step in range(graph.n_steps):
        senders, receivers = edges[step] if isinstance(edges, list) else edges
        weight = 1 if weights is None else weights[step] if isinstance(weights, list) else weights
        np.add.at(matrices[step], (receivers, senders), weight * graph.present[step, senders])
    return matrices


def regressors(model, graph):
    """[T, N, F, P] and the stretch [T, N, F], for the complete graph that the model was fitted on."""
    z = stats.zscore(graph.x, (0, 1))
    links = adjacency(graph, True)
    total = links.sum(2, keepdims=True)
    series = {"own": z, "neighbours": np.where(total > 0, links @ z / np.where(total > 0, total, 1), z)}

    def average(values, decay):
        return np.average(values, 0, decay ** np.arange(len(values))[::-1]) if len(values) else 0 * z[0]

    def column(step, name):
        words = name.split()
        if name == "intercept":
            return 1 + 0 * z[0]
        if words[0] in ("sin", "cos"):
            return getattr(np, words[0])(2 * np.pi * step / float(words[1])) + 0 * z[0]
        past = series[words[0]][:step]
        if words[1] == "average":
            return average(past, float(words[2]))
        return past[-int(words[2])] if int(words[2]) <= step else average(z[:step], 0.95)

    stretch = np.ones_like(z)
    stretch[0] = model._stack.preprocessor.regressors.parts[0].first_stretch
    return np.array([np.stack([column(t, name) for name in model.regressors_], 2) for t in range(len(z))]), stretch


def log_emission(model, parameters, graph):
    """[T, N, C]"""
    x = graph.x[:, :, None]
    if "coefficients" in parameters:
        design, stretch = regressors(model, graph)
        mean = np.einsum("tnfp,cfp->tncf", design, parameters["coefficients"]) * x.std((0, 1)) + x.mean((0, 1))
        return stats.norm.logpdf(x, mean, np.sqrt(parameters["variance"]) * stretch[:, :, None]).sum(3)
    if "categories" in parameters:
        chosen = x[..., None] == parameters["categories"]
        return np.log(np.where(chosen, parameters["probability"], 1)).sum((3, 4))
    if "probability" in parameters:
        return np.nansum(stats.bernoulli.logpmf(x, parameters["probability"]), 3)
    if "rate" in parameters:
        return np.nansum(stats.poisson.logpmf(x, parameters["rate"]), 3)
    if "variance" in parameters:
        return np.nansum(stats.norm.logpdf(x, parameters["mean"], np.sqrt(parameters["variance"])), 3)
    result = np.zeros((*graph.present.shape, len(parameters["mean"])))
    for step, node, state in np.ndindex(result.shape):
        if (seen := ~np.isnan(graph.x[step, node])).any():
            moments = parameters["mean"][state, seen], parameters["covariance"][state][np.ix_(seen, seen)]
            result[step, node, state] = stats.multivariate_normal.logpdf(graph.x[step, node, seen], *moments)
    return result


def contexts_and_layers(model, graph, oracle=forward_backward):
    matrices = adjacency(graph, model.use_weights)
    context = np.ones((*graph.present.shape, 1))
    for initial, transition, emission in zip(model.initial_, model.transition_, model.emission_, strict=True):
        evidence = log_emission(model, emission, graph)
        layer = for_all_nodes(oracle, initial, transition, context, evidence, graph.present)
        yield context, layer
        total = matrices.sum(2, keepdims=True)
        context = np.concatenate([matrices @ layer.filtered / np.where(total > 0, total, 1), total == 0], 2)
        if model.context == "lagged":
            context = np.roll(context, 1, 0)
            context[0] = np.eye(model.n_states + 1)[-1]


def assert_model_matches(model, graph, oracle=forward_backward, tolerance=1e-4):
    def check(actual, expected):
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)

    observed = graph.present & ~np.isnan(graph.x).all(2)
    links = adjacency(graph, False) if not model.use_weights or graph.weights is None else None
    if links is None:
        positive = [w > 0 for w in graph.weights] if isinstance(graph.weights, list) else graph.weights > 0
        links = adjacency(replaced(graph, weights=positive), True)
    columns = []
    for depth, (_, layer) in enumerate(contexts_and_layers(model, graph, oracle)):
        check(model.filter(graph, depth), layer.filtered)
        check(model.smooth(graph, depth), layer.smoothed)
        check(model.pseudo_log_likelihood(graph, layer=depth), layer.log_density[observed].mean())
        if model.context == "lagged":
            check(model.score_samples(graph, depth), np.where(observed, layer.log_density, np.nan))
        bigram = layer.filtered[..., None] * (links @ layer.filtered)[..., None, :]
        columns += [layer.filtered, bigram.reshape(*observed.shape, -1)]
    check(model.transform(graph), np.concatenate(columns, 2))
