"""LinkHMM4G's link forecasts, node classes and anomalies on public lists of events, as the mean of 5 seeds.

python benchmarks/links.py [links] [classes] [anomalies]
"""

import itertools
import sys
from collections.abc import Iterator

import numpy as np
from events import CONTACTS, LABELLED_SETS, LINK_SETS, first_test_step, load
from report import print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probgraph as pg
from probgraph._core.typing import Array
from probgraph.evaluation.links import decayed_katz

SEEDS = range(5)
N_REWIRED = 8  # steps per seed, each in a graph of its own


def adjacency(graph: pg.TemporalGraph) -> Array:
    """[T, N, N] booleans, without self-loops."""
    linked = np.zeros((len(graph), graph.n_nodes, graph.n_nodes), bool)
    linked[graph.flat_edges.steps, *graph.flat_edges.pairs] = True
    return linked & ~np.eye(graph.n_nodes, dtype=bool)


def katz_forecasts(graph: pg.TemporalGraph, start: int) -> Iterator[Array]:
    for scorer in decayed_katz(graph, start, decay=0.7):
        yield scorer(np.arange(graph.n_nodes))[np.triu_indices(graph.n_nodes, 1)]


def forecasts(model: pg.LinkHMM4G, graph: pg.TemporalGraph, start: int) -> Iterator[Array]:
    stream, pairs = model.stream(graph[:start]), np.triu_indices(graph.n_nodes, 1)
    for step in range(start, len(graph)):
        yield stream.edge_probability(pairs)
        stream.update(edges=graph.flat_edges.at(step))


def link_aucs(scores: Iterator[Array], linked: Array, start: int) -> Array:
    """In percent, averaged over steps: among all pairs, and among those with no edge at the step before."""
    truths, overall, new = linked[:, *np.triu_indices(linked.shape[1], 1)], [], []
    for score, truth, before in zip(scores, truths[start:], truths[start - 1 :], strict=False):
        if truth.any():
            overall.append(roc_auc_score(truth, score))
        if truth[~before].any():
            new.append(roc_auc_score(truth[~before], score[~before]))
    return 100 * np.array([np.mean(overall), np.mean(new)])


def link_figures(graph: pg.TemporalGraph, start: int, seed: int) -> list[float]:
    """Both AUCs, and nats an edge with the default states and with one."""
    linked = adjacency(graph)
    model, stateless = (pg.LinkHMM4G(**s, random_state=seed).fit(graph[:start]) for s in ({}, {"n_states": 1}))
    nats = [item.score_samples(graph)[start:].sum() / (linked[start:].sum() / 2) for item in (model, stateless)]
    return [*link_aucs(forecasts(model, graph, start), linked, start), *nats]


def links() -> None:
    print_header("Links", "Data", "AUC (new links)", "Decayed Katz", "Nats an edge", "With one state")
    for name in LINK_SETS:
        graph = load(name)
        start, linked = first_test_step(name, graph), adjacency(graph)
        auc, new, nats, stateless = np.mean([link_figures(graph, start, seed) for seed in SEEDS], 0)
        katz = "{:.2f} ({:.2f})".format(*link_aucs(katz_forecasts(graph, start), linked, start))
        print_row(name, f"{auc:.2f} ({new:.2f})", katz, f"{nats:.3f}", f"{stateless:.3f}")


def accuracy(embeddings: Array, graph: pg.TemporalGraph, seed: int) -> float:
    """Over the labelled nodes that have an edge."""
    assert graph.y is not None
    labels = graph.y[0, :, 0]
    known = np.isin(np.arange(graph.n_nodes), graph.flat_edges.pairs) & ~np.isnan(labels)
    readout = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    return cross_val_score(readout, embeddings[known], labels[known], cv=folds).mean()


def classes() -> None:
    print_header("Accuracy of node classes", "Data", "States alone", "Position alone", "Both")
    for name in LABELLED_SETS:
        graph, rows = load(name), []
        for seed in SEEDS:
            model = pg.LinkHMM4G(random_state=seed)
            both = model.fit_transform(graph, pool="mean")
            rows.append([accuracy(part, graph, seed) for part in (*np.hsplit(both, [model.n_states]), both)])
        print_row(name, *(f"{value:.3f}" for value in np.mean(rows, 0)))


def rewired(pairs: Array, rng: np.random.Generator) -> Array:
    """Undirected `pairs` [2, E], each listed once, after many swaps of ends that keep every degree."""
    edges = pairs.T.tolist()
    taken = set(map(frozenset, edges))
    for first, second, flip in rng.integers((len(edges), len(edges), 2), size=(10 * len(edges), 3)).tolist():
        (a, b), (c, d) = edges[first], edges[second][:: 1 - 2 * flip]
        if len({a, b, c, d}) == 4 and not {frozenset((a, d)), frozenset((c, b))} & taken:
            taken ^= set(map(frozenset, [(a, b), (c, d), (a, d), (c, b)]))
            edges[first], edges[second] = [a, d], [c, b]
    return np.transpose(edges)


def rewired_steps(
    graph: pg.TemporalGraph, linked: Array, start: int, rng: np.random.Generator
) -> Iterator[pg.TemporalGraph]:
    """The graph up to a test step that is rewired. Steps of a few edges, which no swap can change, are passed over."""
    for step in start + rng.permutation(len(graph) - start):
        pairs = np.argwhere(np.triu(linked[step])).T
        if pairs.size and not linked[step, *(pairs := rewired(pairs, rng))].all():
            yield pg.TemporalGraph.concatenate([graph[:step], graph[step : step + 1].replace(edges=[pairs])])


def anomaly_figures(graph: pg.TemporalGraph, start: int, seed: int) -> list[float]:
    """The AUCs of rewired steps and of planted edges, then the share of real rows below 0.01 for each unit."""
    model, rng, linked = (
        pg.LinkHMM4G(random_state=seed).fit(graph[:start]),
        np.random.default_rng(seed),
        adjacency(graph),
    )
    tables = [model.anomalies(graph, of) for of in ("edges", "nodes", "steps")]
    tails = [table["tail_probability"][table["time"] >= graph.times[start]] for table in tables]

    fakes = list(itertools.islice(rewired_steps(graph, linked, start, rng), N_REWIRED))
    fake_tails = [table["tail_probability"].iloc[-1] for table in model.anomalies(fakes, "steps")]
    steps_auc = roc_auc_score([0] * len(tails[2]) + [1] * len(fakes), -np.append(tails[2], fake_tails))

    free = np.argwhere(np.triu(~linked[start:], 1))
    planted = free[rng.choice(len(free), round(0.01 * len(tails[0])), replace=False)] + [start, 0, 0]
    edges, weights = list(graph.edges), list(graph.weights)
    for step, *pair in planted:
        edges[step], weights[step] = np.column_stack([edges[step], pair]), np.append(weights[step], 1)
    table = model.anomalies(graph.replace(edges=edges, weights=weights))
    table = table[table["time"] >= graph.times[start]]
    places = graph.times.get_indexer(table["time"]), *map(graph.nodes.get_indexer, (table["source"], table["target"]))
    edges_auc = roc_auc_score(~linked[places], -table["tail_probability"])
    return [steps_auc, edges_auc, *(np.mean(tail < 0.01) for tail in tails)]


def anomalies() -> None:
    columns = "AUC, rewired steps", "AUC, planted edges", "Real edges below 0.01", "Nodes", "Steps"
    print_header("Anomalies in the test steps", "Data", *columns)
    for name in CONTACTS:
        graph = load(name)
        figures = np.mean([anomaly_figures(graph, first_test_step(name, graph), seed) for seed in SEEDS], 0)
        print_row(name, *(f"{auc:.3f}" for auc in figures[:2]), *(f"{share:.1%}" for share in figures[2:]))


if __name__ == "__main__":
    parts = {"links": links, "classes": classes, "anomalies": anomalies}
    for part in sys.argv[1:] or parts:
        parts[part]()
