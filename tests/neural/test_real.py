"""The DIAN paper's preparation of energy and traffic data."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from probgraph.neural import real
from tests.oracles.real_files import write_energy, write_traffic


def test_energy(tmp_path, monkeypatch):
    write_energy(tmp_path)
    monkeypatch.setenv("PROBGRAPH_DATA", str(tmp_path))
    groups, all_sites = real.energy(), []
    assert [[graph.x.shape for graph in group] for group in groups] == [[(16, n, 10)] * 2 for n in (12, 6, 6)]
    days = np.arange(33)[:, None]
    for group in groups:
        x, y = (np.concatenate([getattr(graph, name) for graph in group]) for name in "xy")
        sites = x[0, :, 0].astype(int)
        load = np.where(np.isin(days, (3, 5)), np.nan, np.logaddexp(0, sites + days / 100))
        assert_allclose(x[..., 0], load[:-1])
        assert_allclose(y[..., 0], load[1:])
        assert_array_equal(x[:, 0, 1:8], np.eye(7)[np.arange(32) % 7])
        assert_array_equal(x[0, :, 8:], np.eye(2)[1 - sites % 2])
        senders, receivers = group[0].edges
        assert set(senders[receivers == 0]) == set(np.abs(sites**1.5 - sites[0] ** 1.5).argsort()[1:5])
        all_sites += sites.tolist()
    assert sorted(all_sites) == list(range(1, 25))


def test_traffic(tmp_path, monkeypatch):
    write_traffic(tmp_path)
    monkeypatch.setenv("PROBGRAPH_DATA", str(tmp_path))
    for group, stations in zip(real.traffic(), ([8, 7, 6, 5], [4, 3], [2, 1]), strict=True):
        assert len(group) == 2
        for day, graph in enumerate(group):
            flow = 200.0 * np.array(stations) + 4 * np.arange(16)[:, None] + 1  # the sum of two readings
            values = np.stack(np.broadcast_arrays(flow, 50 + np.array(stations)), 2)
            values[0, np.equal(stations, 8)] = np.nan
            if day == 1:
                values[:, np.equal(stations, 7)] = np.nan
            assert_allclose(graph.x, np.log(1 + values[:-6] / 10))
            assert_allclose(graph.y, values[6:, :, :1])
            assert graph.edges.shape[1] == len(stations) * (len(stations) - 1)
