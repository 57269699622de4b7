"""What is drawn is what the model says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg

GRAPH = pg.datasets.simulate_outbreak(8, 40, random_state=1)


@pytest.fixture(scope="module")
def model():
    return pg.HMM4G(3, 2, max_iter=5).fit(GRAPH)


def test_the_rarest_node_steps_of_the_slice_are_ringed():
    tails = np.full((40, 8), 0.5)
    tails[5, 0], tails[30, 6], tails[22, 1] = 1e-9, 1e-4, 1e-2
    axes = pg.plots.anomalies(pg.to_frame(tails, GRAPH, "tail_probability"), GRAPH[20:], count=2).axes[0]
    assert axes.collections[0].get_offsets().tolist() == [[30, 6], [22, 1]]
    assert_allclose(10 ** -axes.images[0].get_array().T, tails[20:])


def test_bands_span_the_central_intervals(model):
    result = model.forecast(GRAPH, 3)
    bands = pg.plots.forecast(result, GRAPH, ["town-2"]).axes[0].collections
    for band, levels in zip(bands, ([0.05, 0.95], [0.25, 0.75]), strict=True):
        heights = band.get_paths()[0].vertices[:, 1]
        assert_allclose(np.unique(heights), np.unique(result.quantile(levels)[:, :, 2, 0]))


def test_transitions_are_drawn_against_their_mean_over_the_neighbours_states(model):
    drawn = [axes.images[0].get_array() for axes in pg.plots.transitions(model).axes[:3]]
    assert_allclose(drawn, model.transition_[1][:3] - model.transition_[1][:3].mean(0))


def test_the_network_has_the_graphs_edges_and_the_colours_of_its_step(model):
    positions = np.random.default_rng(0).random((8, 2))
    lines, dots = pg.plots.network(model, GRAPH, 7, positions).axes[0].collections
    assert_array_equal(lines.get_segments(), positions[GRAPH.edges.T])
    assert_array_equal(dots.get_array(), model.decode(GRAPH)[7])


def test_states_name_their_layer_and_leave_gaps_blank(model):
    x = GRAPH.x.copy()
    x[10:15, 3] = np.nan
    graph = GRAPH.replace(x=x)
    axes, key = pg.plots.states(model, graph, layer=0).axes
    assert "layer 0" in axes.get_title("left")
    expected = np.where(np.isnan(x[..., 0]), np.nan, model.decode(graph, 0))
    assert_array_equal(axes.images[0].get_array().T.filled(np.nan), expected)
    means = [float(label.get_text().split(": ")[1]) for label in key.get_yticklabels()]
    assert_allclose(means, model.describe_states(graph, 0)["mean"], rtol=1e-3)


def test_one_rare_step_among_thousands_is_still_drawn():
    graph, tails = pg.TemporalGraph(np.zeros((5000, 2))), np.full((5000, 2), 0.5)
    tails[1234, 1] = 1e-4
    axes = pg.plots.anomalies(pg.to_frame(tails, graph, "tail_probability"), graph).axes[0]
    assert axes.images[0].get_array().max(1).tolist() == pytest.approx([np.log10(2), 4])


def test_estimates_are_drawn_only_in_the_gaps():
    graph = pg.TemporalGraph([[1.0], [np.nan], [3.0]])
    observed, estimates = pg.plots.gaps(np.array([1.0, 2, 3])[:, None, None], graph).axes[0].lines
    assert_array_equal([observed.get_ydata(), estimates.get_ydata()], [[1, np.nan, 3], [np.nan, 2, np.nan]])
