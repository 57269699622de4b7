"""Each network's equations, written out with dense NumPy matrices, a step at a time.

A function takes the weights by name, x [T, N, F] and A [T, receiver, sender], and gives the embeddings [T, N, D].
The letters are the papers': w for the weights, a for A, h for a hidden state and c for an LSTM's memory.
"""

import numpy as np
from scipy.special import expit, softmax


def relu(x):
    return np.maximum(x, 0)


def leaky(x):
    return np.maximum(x, 0.2 * x)


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def inverse(degrees):
    return np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 0)


def symmetric(a):
    return np.diag(inverse(a.sum(1)) ** 0.5) @ a @ np.diag(inverse(a.sum(0)) ** 0.5)


def gcn(a):
    return symmetric(a + np.eye(len(a)))


def chebyshev(a):
    """The first three polynomials of the scaled Laplacian."""
    laplacian = -symmetric(a - np.diag(a.diagonal()))
    return [np.eye(len(a)), laplacian, 2 * laplacian @ laplacian - np.eye(len(a))]


def diffusion(a):
    """Up to two steps of a random walk, along the edges and against them."""
    down, up = np.diag(inverse(a.sum(1))) @ a, np.diag(inverse(a.sum(0))) @ a.T
    return [np.eye(len(a)), down, down @ down, up, up @ up]


def affine(w, name, gate, x, h, on_x, on_h):
    """One gate's total. `on_x` and `on_h` are lists of matrices that filter the input and the state, or None."""
    spread = (np.hstack([matrix @ v for matrix in basis]) if basis else v for v, basis in [(x, on_x), (h, on_h)])
    return linear(w, f"{name}.from_input.{gate}", next(spread)) + next(spread) @ w[f"{name}.from_state.{gate}"]


def gru(w, name, x, h, basis=None):
    z, r = np.split(expit(affine(w, name, 0, x, h, basis, basis)), 2, 1)
    return z * h + (1 - z) * np.tanh(affine(w, name, 1, x, r * h, basis, basis))


def lstm(w, name, x, h, c, on_x=None, on_h=None):
    i, f, o, g = (affine(w, name, gate, x, h, on_x, on_h) for gate in range(4))
    peep = w.get(f"{name}.peepholes", np.zeros(3))
    c = expit(f + peep[1] * c) * c + expit(i + peep[0] * c) * np.tanh(g)
    return expit(o + peep[2] * c) * np.tanh(c), c


def zeros(w, name, x):
    return np.zeros((x.shape[-2], w[f"{name}.from_state.1"].shape[1]))


def run_gru(w, name, x, bases=None):
    states = [zeros(w, name, x)]
    for t in range(len(x)):
        states.append(gru(w, name, x[t], states[-1], bases and bases[t]))
    return np.array(states[1:])


def run_lstm(w, name, x, on_x=None, on_h=None):
    states = [(zeros(w, name, x),) * 2]
    for t in range(len(x)):
        states.append(lstm(w, name, x[t], *states[-1], on_x and on_x[t], on_h and on_h[t]))
    return np.array(states[1:])[:, 0]


def mlp(w, name, x):
    return linear(w, f"{name}.layers.2", relu(linear(w, f"{name}.layers.0", x)))


def encode(w, name, x, recurrent):
    return relu(run_gru(w, name, x) if recurrent else mlp(w, name, x))


def dian(w, x, a, feedback=True, recurrent=True, abstain=True, heads=4, window=3):
    others, rows = encode(w, "others", x, recurrent), []
    w_key, w_value = np.split(w["key_and_value.weight"], 2)
    h, last = np.zeros_like(others[0]), np.zeros((x.shape[1], len(w["head.bias"])))
    for t in range(len(x)):
        inputs = np.hstack([x[t], last]) if feedback else x[t]
        h = gru(w, "own", inputs, h) if recurrent else mlp(w, "own", inputs)
        heard = np.zeros((x.shape[1], len(w_key)))
        for i in np.flatnonzero(a[t].any(1)):
            neighbours = np.flatnonzero(a[t, i])
            memory = np.array([others[s, j] for j in neighbours for s in range(max(0, t - window + 1), t + 1)])
            memory = np.vstack([memory, np.zeros((abstain * min(t + 1, window), memory.shape[1]))])
            for head in np.split(np.arange(len(w_key)), heads):
                scores = (memory @ w_key[head].T) @ (w["query.weight"][head] @ relu(h[i])) / np.sqrt(len(neighbours))
                if "lag_bias" in w:
                    by_step = np.tile(
                        3 * w["lag_bias"][-min(t + 1, window) :, head[0] // len(head), 0], len(neighbours)
                    )
                    scores[: len(by_step)] += by_step
                heard[i, head] = softmax(scores) @ memory @ w_value[head].T
        mixed = relu(linear(w, "mix", heard))
        normal = (mixed - mixed.mean(1, keepdims=True)) / np.sqrt(mixed.var(1, keepdims=True) + 1e-5)
        rows.append(np.hstack([relu(h), normal * w["norm.weight"] + w["norm.bias"]]))
        last = linear(w, "head", rows[-1])
    return np.array(rows)


def structural(w, x, a, recurrent):
    pairs = np.concatenate(np.broadcast_arrays(x[:, :, None], x[:, None]), 3)
    spatial = encode(w, "spatial", np.einsum("tij,tijf->tif", a, pairs), recurrent)
    return encode(w, "node", np.concatenate([x, encode(w, "temporal", x, recurrent), spatial], 2), recurrent)


def gat(w, x, a, recurrent):
    heads, linked = [], (a > 0) | np.eye(a.shape[1], dtype=bool)
    projected = np.split(linear(w, "project", encode(w, "shared", x, recurrent)), 4, 2)
    for z, sender, receiver in zip(projected, *w["scores"], strict=True):
        scores = leaky((z @ receiver)[:, :, None] + (z @ sender)[:, None, :])
        heads.append(softmax(np.where(linked, scores, -np.inf), 2) @ z)
    joined = np.concatenate(heads, 2)
    return np.where(joined > 0, joined, np.expm1(joined))


def tgcn(w, x, a):
    hat = np.array(list(map(gcn, a)))
    return run_gru(w, "cell", linear(w, "second", hat @ relu(linear(w, "first", hat @ x))))


def a3tgcn(w, x, a, window=3):
    states = tgcn(w, x, a)
    recent = [states[max(0, t - window + 1) : t + 1] for t in range(len(x))]
    return np.array([(softmax(linear(w, "scores.2", np.tanh(linear(w, "scores.0", h))), 0) * h).sum(0) for h in recent])


def dygrae(w, x, a):
    nodes = linear(w, "lift", x)
    for _ in range(2):
        nodes = np.array([gru(w, "gate", matrix @ h, h) for matrix, h in zip(a, nodes, strict=True)])
    return run_lstm(w, "cell", nodes)


def evolve(w, x, a, reads_nodes):
    for layer in range(2):
        columns, memory, rows = w[f"starts.{layer}"], 0, []
        for nodes, matrix in zip(x, a, strict=True):
            if reads_nodes:
                scores = nodes @ w[f"rankings.{layer}"] / np.linalg.norm(w[f"rankings.{layer}"])
                top = np.argsort(-scores)[: len(columns)]
                columns = gru(w, f"cells.{layer}", nodes[top] * np.tanh(scores[top, None]), columns)
            else:
                columns, memory = lstm(w, f"cells.{layer}", columns, columns, memory)
            rows.append(leaky(gcn(matrix) @ nodes @ columns.T))
        x = np.array(rows)
    return x


def mpnn_lstm(w, x, a):
    hat, layers = np.array(list(map(gcn, a))), [x]
    for depth in range(2):
        mean, variance, gain, shift = (
            w[f"norms.{depth}.{k}"] for k in ("running_mean", "running_var", "weight", "bias")
        )
        layers.append(
            (relu(linear(w, f"layers.{depth}", hat @ layers[-1])) - mean) / np.sqrt(variance + 1e-5) * gain + shift
        )
    lower = run_lstm(w, "lower", np.concatenate(layers[1:], 2))
    return np.concatenate([lower, run_lstm(w, "upper", lower), x], 2)


def reservoir(w, x, a, leak):
    layers = [x]
    for depth, recurrent in enumerate(w["from_state"]):
        states = [np.zeros((x.shape[1], len(recurrent)))]
        for inputs, matrix in zip(layers[-1], a, strict=True):
            fresh = np.tanh(linear(w, f"from_input.{depth}", inputs) + matrix @ states[-1] @ recurrent)
            states.append(leak * fresh + (1 - leak) * states[-1])
        layers.append(np.array(states[1:]))
    return np.concatenate(layers[1:], 2)


DENSE = {
    "DIAN": dian,
    "DIAN-rec": lambda *given: dian(*given, feedback=False),
    "DIAN-trans": lambda *given: dian(*given, recurrent=False),
    "Simple-RNN": lambda w, x, a: encode(w, "own", x, True),
    "Simple-FF": lambda w, x, a: encode(w, "own", x, False),
    "Structural-RNN": lambda *given: structural(*given, True),
    "Structural-FF": lambda *given: structural(*given, False),
    "GAT": lambda *given: gat(*given, False),
    "RNNGAT": lambda *given: gat(*given, True),
    "DCRNN": lambda w, x, a: run_gru(w, "cell", x, list(map(diffusion, a))),
    "GCRN-GRU": lambda w, x, a: run_gru(w, "cell", x, list(map(chebyshev, a))),
    "GCRN-LSTM": lambda w, x, a: run_lstm(w, "cell", x, *[list(map(chebyshev, a))] * 2),
    "GC-LSTM": lambda w, x, a: run_lstm(w, "cell", x, None, list(map(chebyshev, a))),
    "DyGrAE": dygrae,
    "EvolveGCN-H": lambda *given: evolve(*given, True),
    "EvolveGCN-O": lambda *given: evolve(*given, False),
    "T-GCN": tgcn,
    "A3T-GCN": a3tgcn,
    "MPNN-LSTM": mpnn_lstm,
    "DynGESN": lambda *given: reservoir(*given, 0.6),
}
