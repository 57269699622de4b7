"""The commands on a list of events, and their pictures."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probgraph as pg
from tests.cli.test_cli import run  # noqa: F401
from tests.oracles.links import dense_weights, write_events

GRAPH = pg.datasets.simulate_contacts(30, 20)


@pytest.fixture
def events(run):  # noqa: F811
    """Runs a command on the events; with the graph that they read as."""
    write_events(GRAPH)

    def command(name, options=""):
        return run(f"{name} contacts.csv --step 1h --undirected --nodes people.csv --targets team {options}")

    return command, pg.read(edges="contacts.csv", step="1h", directed=False, nodes="people.csv", targets="team")


def test_each_command_equals_the_library(events):
    command, graph = events
    assert command("fit", "--states 3 --plot fit.png")[0] == 0
    model = pg.LinkHMM4G(3).fit(graph)

    assert command("embed", "-m model.safetensors --pool mean -o pooled.csv --plot embed.png")[0] == 0
    pooled = pd.read_csv("pooled.csv", index_col="node")
    assert pooled.index.equals(graph.nodes)
    assert_allclose(pooled, model.transform(graph, "mean"), atol=1e-6)
    command("embed", "-m model.safetensors -o rows.npz")
    assert_allclose(np.load("rows.npz")["embedding"], model.transform(graph))

    _, output = command("score", "-m model.safetensors --start 15 --of nodes -o nodes.csv --plot score.png")
    assert float(re.search(r"15 to 19: (\S+)", output)[1]) == pytest.approx(model.score(graph, 15), abs=1e-4)
    assert_allclose(pd.read_csv("nodes.csv")["surprise"], model.anomalies(graph, "nodes")["surprise"][15 * 30 :])
    command("score", "--states 3 --top 0 -o steps.npz")
    assert_allclose(np.load("steps.npz")["log_likelihood"], pg.LinkHMM4G(3).fit(graph[:16]).score_samples(graph)[16:])

    command("forecast", "-m model.safetensors --partners 2")
    table = pd.read_csv("forecast.csv", parse_dates=["time"])
    assert (table["time"] == graph.times[-1] + pd.Timedelta("1h")).all()
    assert_allclose(table["probability"], model.predict_edges(graph, 2)["probability"])
    assert all(Path(f"{name}.png").stat().st_size for name in ("fit", "embed", "score"))


def test_options_that_do_not_apply_are_named(events):
    command, _ = events
    assert "one step ahead" in command("forecast", "--horizon 3")[0]
    assert "LinkHMM4G models its edges" in command("fit", "--kind auto")[0]
    assert "--pool must be one of" in command("embed", "--pool max")[0]


def test_the_pictures_show_the_models_numbers():
    model = pg.LinkHMM4G(1).fit(GRAPH)
    (share,) = pg.plots.links_by_state(model, GRAPH).axes[0].images[0].get_array().ravel()
    assert share == pytest.approx(100 * (dense_weights(GRAPH)[1:] > 0).sum() / (19 * 30 * 29))
    (line,) = pg.plots.step_scores(model.anomalies(GRAPH, "steps")).axes[0].lines
    assert_allclose(line.get_ydata(), model.score_samples(GRAPH))
    axes = pg.plots.embedding(model.transform(GRAPH, "mean"), GRAPH, ["$a$"] * 10 + ["_b"] * 20).axes[0]
    assert [text.get_text() for text in axes.get_legend().texts] == [r"\$a\$", "_b"]
    assert [len(marks.get_offsets()) for marks in axes.collections] == [0, 10, 20]
