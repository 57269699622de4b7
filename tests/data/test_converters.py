"""Other libraries' objects."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal

import probgraph as pg
from tests.oracles.models import adjacency

LINKS = np.array([[0, 2, 0], [0, 0, 0.5], [0, 0, 0]])  # [sender, receiver]


def test_conversions():
    x = np.arange(6.0).reshape(2, 3)
    network = nx.from_numpy_array(LINKS, create_using=nx.DiGraph)
    nx.set_node_attributes(network, dict(enumerate(x.T)), "series")
    pairs, weights = torch.tensor([[0, 1], [1, 2]]), torch.tensor([[2], [0.5]])
    snapshots = [SimpleNamespace(x=torch.tensor(row)[:, None], edge_index=pairs, edge_attr=weights) for row in x]
    for graph in (
        pg.from_scipy(x, scipy.sparse.csr_array(LINKS)),
        pg.from_scipy(x, [LINKS, scipy.sparse.coo_matrix(LINKS)]),
        pg.from_networkx(x, network),
        pg.from_networkx("series", network),
        pg.from_pyg(iter(snapshots)),
    ):
        assert_array_equal(graph.x[..., 0], x)
        assert_array_equal(adjacency(graph, True), [LINKS.T] * 2)
    first, second = nx.Graph([("a", "b")]), nx.Graph([("c", "b")])
    second.nodes["c"]["v"] = 3
    graph = pg.from_networkx("v", [first, second])
    assert (graph.present.tolist(), graph.x[1, 2, 0]) == ([[True, True, False], [False, True, True]], 3)
    assert graph.edges[1].tolist() == [[2, 1], [1, 2]]


@pytest.mark.filterwarnings("ignore")
def test_each_pyg_snapshot_keeps_its_own_edges_weights_and_targets():
    geometric = pytest.importorskip("torch_geometric")
    x, pairs, weights = torch.zeros(3, 1), torch.tensor([[0, 1], [1, 2]]), torch.tensor([2, 0.5])

    def snapshot(**fields):
        return geometric.data.Data(x=x, **fields)

    steps = [
        snapshot(edge_index=pairs, edge_weight=weights, y=torch.arange(3)),
        snapshot(),
        snapshot(edge_index=pairs),
        snapshot(edge_index=pairs, edge_attr=weights[:, None]),
        geometric.transforms.ToSparseTensor()(snapshot(edge_index=pairs, edge_weight=weights)),
        snapshot(adj=torch.tensor(LINKS).to_sparse()),
    ]
    assert "edge_index" not in steps[4]
    graph = pg.from_pyg(steps)
    assert_array_equal(adjacency(graph, True), [LINKS.T, 0 * LINKS, LINKS.T > 0, LINKS.T, LINKS.T, LINKS.T])
    assert_array_equal(graph.y[:2, :, 0], [[0, 1, 2], [np.nan] * 3])
    assert pg.from_pyg([snapshot(edge_index=pairs)] * 2).edges.tolist() == pairs.tolist()
    with pytest.raises(ValueError, match="several columns at step 1"):
        pg.from_pyg([snapshot(), snapshot(edge_index=pairs, edge_attr=torch.ones(2, 2))])
