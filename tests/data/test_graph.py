import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from tests.oracles.models import adjacency, random_graph

X = np.arange(12.0).reshape(4, 3)
EDGES = [[0, 1], [1, 2]]


def test_slices_keep_their_place():
    graph = random_graph()
    part = graph[3:10][2:-1]
    assert (part.first_step, part.times.tolist(), len(part)) == (5, [5, 6, 7, 8], 4)
    assert_array_equal(part.x, graph.x[5:9])
    assert_array_equal(part.present, graph.present[5:9])
    for name in ("edges", "weights"):
        for actual, expected in zip(getattr(part, name), getattr(graph, name)[5:9], strict=True):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("steps", [3, slice(None, None, 2), slice(3, 3), slice(50, None)])
def test_bad_slices(steps):
    with pytest.raises((TypeError, ValueError), match="slice"):
        random_graph()[steps]


def test_targets():
    graph = pg.TemporalGraph(X, present=X != 7)
    assert_array_equal(graph.targets(2)[..., 0], [[6, np.nan, 8], [9, 10, 11], [np.nan] * 3, [np.nan] * 3])
    assert np.isnan(graph.targets(9)).all()
    assert_array_equal(pg.TemporalGraph(X, y=-X)[1:].targets(), -X[1:, :, None])
    with pytest.raises(ValueError, match="horizon"):
        graph.targets(0)


def test_masked_and_none_values_are_missing():
    for x in (np.ma.masked_equal([[1, 5]], 5), [[1, None]]):
        assert_array_equal(pg.TemporalGraph(x).x, [[[1], [np.nan]]])


def test_two_steps_of_edges_are_not_mistaken_for_one_list():
    assert pg.TemporalGraph(X[:2], EDGES).edges.tolist() == EDGES
    for edges in ([EDGES, EDGES], np.array([EDGES, EDGES])):
        assert [pairs.tolist() for pairs in pg.TemporalGraph(X[:2], edges).edges] == [EDGES, EDGES]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.where(X == 7, np.inf, X), "nodes": list("abc")}, r"x is inf at step 2, node 1 \(b\), feature 0"),
        ({"y": np.where(X == 3, -np.inf, X)}, "y is -inf at step 1, node 0"),
        ({"x": X[0]}, r"shape \[steps, nodes\]"),
        ({"x": X[:0]}, "at least one step and node"),
        ({"x": [[1, "a"]]}, "real numbers"),
        ({"x": X * 1j}, "real numbers"),
        ({"y": X[1:]}, r"but y has \[3, 3\]"),
        ({"present": X.T > 0}, r"but present has \[3, 4\]"),
        ({"present": X}, "present is 2.0 at step 0, node 2"),
        ({"edges": [[0, 1], [1, 3]]}, r"Edge 1 \(1 -> 3\) has an unknown node"),
        ({"edges": [[-1], [1]]}, r"Edge 0 \(-1 -> 1\)"),
        ({"edges": [[0.5], [1]]}, r"Edge 0 \(0.5 -> 1.0\)"),
        ({"edges": [EDGES, [], [[0, 9], [0, 0]], EDGES]}, r"Edge 1 \(9 -> 0\) of step 2"),
        ({"edges": [EDGES, EDGES]}, "There are 4 steps, but edges has a list for 2"),
        ({"edges": [EDGES, EDGES, [[0, 1], [1]], EDGES]}, "edges of step 2 must be a rectangular"),
        ({"edges": [(0, 1), (1, 2), (2, 0)]}, "Transpose"),
        ({"edges": [["a"], ["b"]]}, "from_frames"),
        ({"edges": EDGES, "weights": [1, -2]}, r"Edge 1 \(1 -> 2\) has weight -2"),
        ({"edges": EDGES, "weights": [np.nan, 1]}, "Edge 0 .* has weight nan"),
        ({"edges": EDGES, "weights": [1]}, "one per edge"),
        ({"edges": [EDGES] * 4, "weights": [[1, 1]] * 3 + [[1]]}, "weights of step 3"),
        ({"nodes": ["a", "b"]}, "nodes has 2 labels"),
        ({"nodes": ["a", "b", "a"]}, "label 'a' more than once"),
        ({"times": [1, 3, 2, 4]}, "step 2 is 2, after 3"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pg.TemporalGraph(**{"x": X} | arguments)


def labelled(seed=0, **options):
    graph = random_graph(seed=seed, **options)
    return graph.replace(nodes=list("abcdefg"), times=np.arange(100, 112), y=graph.x[..., 0] * 2, features=["p", "q"])


def assert_same(graph, other):
    for name in ("x", "y", "present", "nodes", "times", "features"):
        assert_array_equal(getattr(graph, name), getattr(other, name))
    assert_allclose(adjacency(graph, True), adjacency(other, True))


def test_replace_changes_only_what_is_given_and_checks_it():
    graph = labelled()[3:]
    doubled = graph.replace(x=graph.x * 2)
    assert_same(doubled.replace(x=graph.x), graph)
    assert (doubled.first_step, doubled.origin[0]) == (3, 100)
    assert_array_equal(doubled.x, graph.x * 2)
    assert graph.replace(edges=graph.edges).weights is None
    assert_allclose(adjacency(graph.replace(weights=[2 * w for w in graph.weights]), True), 2 * adjacency(graph, True))
    with pytest.raises(ValueError, match="times has 9 labels, but x needs 4"):
        graph.replace(x=graph.x[:4])
    with pytest.raises(ValueError, match="unknown node"):
        graph.replace(x=graph.x[:, :2], y=None, present=None, nodes=None)
    with pytest.raises(TypeError, match="no field 'z'"):
        graph.replace(z=1)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("nodes", "positions"),
    [(["f", "a", "c"], [5, 0, 2]), (slice(2, 6), [2, 3, 4, 5]), ([True, False] * 3 + [True], [0, 2, 4, 6])],
)
def test_selected_nodes_keep_their_values_and_the_edges_among_them(nodes, positions, timed):
    graph = labelled(timed=timed)
    part = graph.select_nodes(nodes)
    for name in ("x", "y", "present"):
        assert_array_equal(getattr(part, name), getattr(graph, name)[:, positions])
    assert part.nodes.equals(graph.nodes[positions])
    assert_array_equal(adjacency(part, True), adjacency(graph, True)[:, positions][:, :, positions])


def test_an_unknown_label_is_an_error_or_an_absent_node():
    with pytest.raises(ValueError, match="no node 'z'"):
        labelled().select_nodes(["a", "z"])
    part = labelled().select_nodes(["z", "g"], add_absent=True)
    assert not part.present[:, 0].any()
    assert np.isnan(part.x[:, 0]).all()
    assert_array_equal(part.x[:, 1], labelled().x[:, 6])


@pytest.mark.parametrize("timed", [True, False])
def test_slices_concatenate_to_the_whole_whatever_their_order_of_nodes_and_features(timed):
    graph = labelled(timed=timed)
    later = graph[5:].select_nodes(graph.nodes[::-1])
    later = later.replace(x=later.x[..., ::-1], features=["q", "p"])
    joined = pg.TemporalGraph.concatenate([graph[2:5], later])
    assert_same(joined, graph[2:])
    assert joined.first_step == 2
    with pytest.raises(ValueError, match="more than once"):
        pg.TemporalGraph.concatenate([graph, graph])


def test_graphs_side_by_side_have_no_edges_between_them():
    short, long = random_graph(4, 3, timed=True), random_graph(6, 5, seed=1, timed=False).replace(weights=None)
    joined = pg.TemporalGraph.concatenate([short, long], axis="node")
    expected = np.zeros((6, 8, 8))
    expected[:4, :3, :3], expected[:, 3:, 3:] = adjacency(short, True), adjacency(long, True)
    assert_array_equal(adjacency(joined, True), expected)
    assert_array_equal(joined.x[:4, :3], short.x)
    assert not joined.present[4:, :3].any()


def test_a_list_of_events_needs_no_values():
    graph = pg.TemporalGraph(edges=[[[0], [3]], [], [[1, 2], [0, 0]]])
    assert graph.x.shape == (3, 4, 0)
    assert pg.TemporalGraph(edges=graph.edges, nodes=list("abcde"))[1:].x.shape == (2, 5, 0)
    assert labelled().replace(x=None).x.shape == (12, 7, 0)
    with pytest.raises(ValueError, match="list of edges for each step"):
        pg.TemporalGraph(edges=[[0, 1], [1, 2]])
    with pytest.raises(ValueError, match="LinkHMM4G"):
        pg.HMM4G().fit(graph)


def test_attributes_follow_their_nodes():
    graph = labelled().replace(attributes=pd.DataFrame({"size": range(7)}, list("gfedcba")))
    assert graph.attributes["size"].tolist() == [6, 5, 4, 3, 2, 1, 0]
    first, second = graph[:5].select_nodes(["b", "a"]), graph[5:].select_nodes(["g", "a"])
    assert pg.TemporalGraph.concatenate([first, second]).attributes["size"].to_dict() == {"b": 5, "a": 6, "g": 0}
    beside = pg.TemporalGraph.concatenate([first, second.replace(nodes=["y", "z"])], axis="node")
    assert beside.attributes["size"].to_dict() == {"b": 5, "a": 6, "y": 0, "z": 6}
    with pytest.raises(ValueError, match="no row for the node 'b'"):
        graph.replace(attributes=pd.DataFrame({"size": [1]}, ["a"]))


def test_covariates_are_shared_or_per_node_and_follow_every_operation():
    price = np.arange(12.0).reshape(4, 3)
    graph = pg.TemporalGraph(np.ones((4, 3)), nodes=list("abc"), covariates={"holiday": [0, 1, 0, 0], "price": price})
    assert graph.covariate_names.tolist() == ["holiday", "price"]
    assert graph.covariates[1].tolist() == [[1, 3], [1, 4], [1, 5]]
    assert graph[2:].select_nodes(["c"]).replace(x=np.zeros((2, 1))).covariates.tolist() == [[[0, 8]], [[0, 11]]]
    swapped = graph[2:].replace(covariates={"price": price[2:], "holiday": [0, 0]})
    assert (pg.TemporalGraph.concatenate([graph[:2], swapped]).covariates == graph.covariates).all()
    assert graph.replace(covariates=2 * graph.covariates).covariate_names.tolist() == ["holiday", "price"]
    assert graph.replace(covariates=None).covariate_names.empty
    assert graph.replace(covariates=pd.DataFrame({"rain": [True, False, False, True]})).covariates.shape == (4, 3, 1)


def test_bad_covariates_are_named():
    graph = pg.TemporalGraph(np.ones((4, 3)), covariates=np.zeros(4))
    for call, message in [
        (lambda: graph.replace(covariates={"rain": [1, 2]}), "'rain' must have a value for each of 4 steps"),
        (lambda: graph.replace(covariates={"rain": [1, 2, np.inf, 0]}), r"step 2, node 0, covariate 0 \(rain\)"),
        (lambda: graph.replace(x=np.ones((5, 3)), times=None, present=None), "but covariates has"),
        (lambda: pg.TemporalGraph.concatenate([graph, graph.replace(covariates=None)]), "the same covariates"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
