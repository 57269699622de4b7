"""The link model's rates as dense N x N matrices, written from docs/links.md, and graphs to try them on."""

import numpy as np
import pandas as pd

import probgraph as pg


def random_events(n_steps=8, n_nodes=6, seed=0, *, directed=True, density=1.0, ragged=False, weighted=True):
    """With repeated events, self-loops and an empty step; if `ragged`, nodes come and go."""
    rng = np.random.default_rng(seed)
    edges = [rng.integers(n_nodes, size=(2, int(density * n_nodes) * (step != 2))) for step in range(n_steps)]
    weights = [rng.integers(1, 9, pairs.shape[1]) * 1.0 if weighted else np.ones(pairs.shape[1]) for pairs in edges]
    if not directed:
        edges, weights = [np.hstack([pairs, pairs[::-1]]) for pairs in edges], [np.tile(own, 2) for own in weights]
    present = rng.random((n_steps, n_nodes)) < (0.75 if ragged else 2)
    return pg.TemporalGraph(edges=edges, weights=weights, present=present)


def dense_weights(graph):
    """[T, sender, receiver], between different, present nodes."""
    flat, matrices = graph.flat_edges, np.zeros((len(graph), graph.n_nodes, graph.n_nodes))
    np.add.at(matrices, (flat.steps, *flat.pairs), 1 if flat.weights is None else flat.weights)
    return matrices * graph.present[:, :, None] * graph.present[:, None] * ~np.eye(graph.n_nodes, dtype=bool)


def strongest(matrix):
    """Each row's entries above its 17th largest."""
    matrix = matrix.astype(np.float32).astype(float)
    cutoffs = np.sort(np.pad(matrix, ((0, 0), (0, 17))), 1)[:, -17:-16]
    return matrix * (matrix > cutoffs * (1 + 1e-6))


def dense_signals(graph, step, directed, typical):
    """Each signal [N, N] for `step`, by name."""
    weights, n_nodes = dense_weights(graph)[:step], graph.n_nodes
    if not directed:
        weights = np.triu(np.maximum(weights, weights.mT))
    linked = weights > 0
    strengths = np.log2(1 + weights / typical).clip(0.25, 6) * linked

    def average(decay):
        if not step:
            return np.zeros((n_nodes, n_nodes))
        return np.average(linked if decay == 0.7 else strengths, 0, float(decay) ** np.arange(step)[::-1])

    def degrees(decay):
        sent, received = average(decay).sum(1), average(decay).sum(0)
        return (sent, received) if directed else (sent + received,) * 2

    signals = {f"pair {decay:g}": average(decay) for decay in (0, 0.3, 0.7, 0.98)}
    signals |= {f"pair {decay} squared": average(decay) ** 2 for decay in (0.7, 0.98)}
    signals |= {f"reversed {name}": signal.T for name, signal in signals.items()}

    seen, active = graph.present[:step].any(0), (linked | linked.mT).any(2)
    waiting = graph.present[:step] & (active.cumsum(0) - active == 0)
    ages = 0.3 ** np.arange(step)[::-1]
    arrival_rate = (ages @ (waiting & active).sum(1) + 1) / (ages @ waiting.sum(1) + 2)
    anyone = np.full(n_nodes, 1 / (seen.sum() or graph.present[step].sum() or 1))
    signals["constant"] = np.outer(np.ones(n_nodes), anyone)
    for name, nodes in (("new", ~seen), ("unlinked", ~active.any(0) * arrival_rate)):
        signals |= {f"{name} sender": np.outer(nodes, anyone), f"{name} receiver": np.outer(anyone, nodes)}
    for decay in (0.7, 0.98):
        sent, received = degrees(decay)
        signals[f"both busy {decay}"] = np.outer(sent, received) / (received.sum() + 1e-5)
        signals |= {
            f"busy sender {decay}": np.outer(sent, anyone),
            f"busy receiver {decay}": np.outer(anyone, received),
        }

    walks = {}
    for name, decay in (("recent ties", 0.3), ("lasting ties", 0.98)):
        both = average(decay) + average(decay).T
        walks[name] = strongest(both) / np.sqrt(np.outer(*[both.sum(1).clip(1e-5)] * 2))
    for name, inner in (("circles", "lasting ties"), ("wider circles", "circles")):
        closest = strongest(walks[inner] @ walks["lasting ties"] * ~np.eye(n_nodes, dtype=bool)) > 0
        walks[name] = closest * ((both > 0).sum(1) <= 16)[:, None] / closest.sum(1, keepdims=True).clip(1)
    for name, ties in walks.items():
        decay, power = (0.3, 0.5) if name == "recent ties" else (0.98, 0)
        degree = (average(decay) + average(decay).T).sum(1).clip(1e-5)
        ends = np.outer(*(degree**power * (side / degree if directed else 1) for side in degrees(decay)))
        signals |= {f"2 {name}": ends * (ties @ ties.T), f"3 {name}": ends * (ties @ ties @ ties.T)}
    return signals


def dense_rates(model, graph, step, training):
    """[N, N] for `step`, which may be the one after the last; symmetric if the model is undirected."""
    weights = dense_weights(training)
    signals = dense_signals(graph, step, model.directed_, np.median(weights[weights > 0]))
    newcomer = model.activity_model_.initial_[-1][-1]
    states = np.where(graph.present[:step].any(0)[:, None], model.filter(graph)[step - 1], newcomer)
    rates = sum(signals[name] * (states @ matrix @ states.T) for name, matrix in model.rates_.items())
    return (rates if model.directed_ else rates + rates.T) * ~np.eye(graph.n_nodes, dtype=bool)


def all_pairs(n_nodes, directed):
    mask = ~np.eye(n_nodes, dtype=bool)
    return np.argwhere(mask if directed else np.triu(mask)).T


def write_events(graph):
    """A simulated graph as a user would have it: contacts.csv, with a step an hour, and people.csv."""
    flat = graph.flat_edges.where(graph.flat_edges.pairs[0] < graph.flat_edges.pairs[1])
    times = pd.Timestamp("2024-03-04 09:00") + pd.to_timedelta(60 * flat.steps + flat.pairs[0] % 60, "min")
    ends = {"source": graph.nodes[flat.pairs[0]], "target": graph.nodes[flat.pairs[1]]}
    pd.DataFrame({"time": times} | ends).to_csv("contacts.csv", index=False)
    teams = graph.classes[graph.y[0, :, 0].astype(int)]
    pd.DataFrame({"person": graph.nodes, "team": teams}).to_csv("people.csv", index=False)
