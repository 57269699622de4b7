"""Readouts, searches, comparisons and their reports."""

import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import probgraph as pg
from probgraph import neural, plots
from probgraph.evaluation import (
    Direct,
    TimeSplit,
    WithReadout,
    compare,
    markup,
    mlp_readout,
    node_split,
    ridge_readout,
    rolling_origins,
    stacking,
    time_split,
)
from probgraph.evaluation.readouts import MLPSettings, train_mlps
from tests.oracles.models import random_graph, replaced

GRAPH = random_graph(40, 9, 1)
SMALL = pg.HMM4G(max_iter=3)


def methods():
    return {
        "direct": Direct(SMALL, {"n_states": [1, 3], "n_layers": [1, 2], "lags": [0, 1]}),
        "ridge": WithReadout(SMALL, {"n_states": [2, 3], "n_layers": [1, 2]}),
        "mlp": WithReadout(SMALL, {"n_states": [2]}, {"hidden": [2, 4], "max_epochs": [5]}),
        "net": Direct(neural.SimpleRNN(max_epochs=2, head="gaussian"), {"hidden": [2, 4]}),
    }


def test_ridge_handles_targets_with_their_own_gaps_and_huge_offsets():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(30, 8, 3))
    targets = embeddings @ rng.normal(size=(3, 2)) + [1e9, 0]
    gappy = np.where(rng.random(targets.shape) < 0.3, np.nan, targets)
    assert_allclose(ridge_readout(embeddings, gappy, 20, 25).predict(embeddings) - targets, 0, atol=1e-3)


def test_mlps_trained_together_equal_a_plain_torch_loop_each():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(12, 5, 3)).astype(np.float32)
    targets = stats.zscore(np.abs(embeddings[:8]).sum(2, keepdims=True), None)
    learned = np.concatenate([targets, np.full((4, 5, 1), np.nan)])
    grid = [MLPSettings(1, 4, rate, decay, 6, 100) for rate, decay in [(0.01, 0), (0.02, 0.1)]]
    for settings, mlp in zip(grid, train_mlps(embeddings, learned, learned, grid), strict=True):
        start = np.random.default_rng(0)
        layers = [
            torch.tensor(start.uniform(-1, 1, (a + 1, b)) / a**0.5, requires_grad=True) for a, b in [(3, 4), (4, 1)]
        ]
        optimiser = torch.optim.Adam(layers, settings.learning_rate, weight_decay=settings.weight_decay)
        for _ in range(6):
            hidden = (torch.tensor(embeddings[:8]).double() @ layers[0][:-1] + layers[0][-1]).relu()
            optimiser.zero_grad()
            (hidden @ layers[1][:-1] + layers[1][-1] - torch.tensor(targets)).square().mean().backward()
            optimiser.step()
        assert_allclose(mlp.weights[0], layers[0].detach(), atol=1e-5)


def test_the_mlp_learns_what_a_ridge_cannot():
    embeddings = np.random.default_rng(0).normal(size=(50, 20, 2))
    targets = 100 + 10 * np.abs(embeddings[..., :1])
    errors = [
        np.mean((fit(embeddings, targets, 40, 45).predict(embeddings) - targets)[45:] ** 2)
        for fit in (mlp_readout, ridge_readout)
    ]
    assert errors[0] < 0.05 * errors[1]


def test_an_mlps_patience_counts_from_its_best_epoch():
    embeddings = np.random.default_rng(0).normal(size=(12, 5, 2))
    readouts = [
        mlp_readout(embeddings, embeddings, 8, 12, learning_rate=1e-3, max_epochs=epochs, patience=patience)
        for epochs, patience in [(20, 3), (20, 100), (3, 100)]
    ]
    assert readouts[0].validation_error == readouts[1].validation_error < readouts[2].validation_error


def test_baselines_and_measures_equal_a_direct_computation():
    graph = random_graph(40, 5, 1, ragged=False)
    table, x = compare(graph, [SMALL], n_seeds=2).table, graph.x[..., 0]
    line = LinearRegression().fit(x[:35].reshape(-1, 1), x[1:36].ravel())
    deviation = np.std(x[1:36].ravel() - line.predict(x[:35].reshape(-1, 1)))
    errors = x[37:].ravel() - line.predict(x[36:-1].reshape(-1, 1))
    expected = [np.mean(errors**2), np.abs(errors).mean(), stats.norm.logpdf(errors, 0, deviation).mean()]
    assert_allclose(table.loc["Linear", ["mse", "mae", "log_likelihood"]].astype(float), expected, rtol=1e-5)
    assert_allclose(table.loc["Mean", "mse"], np.mean((x[37:] - x[1:36].mean()) ** 2))
    assert_allclose(table.loc["Last value", "mse"], np.mean((x[37:] - x[36:-1]) ** 2))
    fits = [pg.HMM4G(max_iter=3, random_state=seed).fit(graph[:36]) for seed in range(2)]
    expected = np.mean([[model.score(graph, 37), model.crps(graph, 37)] for model in fits], 0)
    assert_allclose(table.loc["HMM4G", ["log_likelihood", "crps"]].astype(float), expected)


@pytest.mark.parametrize("method", [Direct(SMALL), WithReadout(pg.HMM4G(3, max_iter=3, memory=[0.5], dtype="float64"))])
def test_a_prefix_of_the_deepest_stack_scores_as_its_own_fit(method):
    task, _ = time_split(GRAPH).apply(GRAPH, 1)
    group = [{"n_layers": depth} for depth in (1, 2, 3)]
    assert_allclose(method.errors(group, task), [method.errors([one], task)[0] for one in group])


@pytest.mark.parametrize("by_node", [False, True])
def test_test_data_never_changes_the_choice(by_node):
    split, x = node_split(GRAPH) if by_node else time_split(GRAPH), GRAPH.x.copy()
    x[np.s_[:, split.test] if by_node else np.s_[split.test :]] *= 100
    first, second = (compare(graph, methods(), split=split, n_seeds=1) for graph in (GRAPH, replaced(GRAPH, x=x)))
    pd.testing.assert_frame_equal(first.trials, second.trials)
    assert first.table["settings"].equals(second.table["settings"])
    assert first.table["failures"].eq("").all()
    assert (second.table["mse"] > 100 * first.table["mse"]).all()


def test_a_final_ridge_learns_from_all_rows_with_the_penalty_that_validation_chose():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20, 4, 6))
    y = inputs[..., :2] * [1, 0.1] + rng.normal(size=(20, 4, 2))
    task, _ = TimeSplit(14, 18).apply(pg.TemporalGraph(inputs, y=y), 1)
    correction = stacking._readouts(inputs[:18], np.ones((18, 4, 1)), task, 0, [0], final=True)(inputs, 0)
    penalties = ridge_readout(inputs, y, 14, 18).penalties
    expected = Ridge(penalties).fit(inputs[:18].reshape(-1, 6), y[:18].reshape(-1, 2)).predict(inputs.reshape(-1, 6))
    assert_allclose(1 + correction.reshape(-1, 2), expected, atol=1e-9)


@pytest.mark.parametrize("has_y", [False, True])
def test_a_stacked_prediction_reads_no_later_step_and_no_target(has_y):
    graph, other = (random_graph(20, seed=seed) for seed in (0, 1))
    graph, other = (item.replace(y=item.x[..., :1] ** 2) if has_y else item for item in (graph, other))
    task, method = TimeSplit(12, 16).apply(graph, 1)[0], stacking.Stacked({"n_states": [2], "read_values": [True]})
    predict = method.fit(method.candidates(task)[0][1], task, 0)
    changed = pg.TemporalGraph.concatenate([graph[:17], other[17:]]).replace(y=other.y)
    mean = predict(graph).mean
    assert np.isfinite(mean).all()
    assert_allclose(predict(changed).mean[:17], mean[:17], atol=1e-5)


def test_a_device_reaches_every_model_and_a_wrong_one_is_refused_at_once():
    models = [pg.HMM4G(2, 1, device="none"), neural.SimpleFF(max_epochs=1, device="none")]
    models.append(make_pipeline(FunctionTransformer(), models[1]))
    assert compare(GRAPH, models, n_seeds=1).table["failures"][-3:].str.contains("device must be").all()
    assert compare(GRAPH, models, n_seeds=1, device="cpu").table["failures"].eq("").all()
    with pytest.raises(ValueError, match="device must be"):
        compare(GRAPH, [], device="gpu")


def test_backtests_pool_their_periods_and_lists_split_by_graph():
    splits = rolling_origins(GRAPH, 2)
    assert splits == [TimeSplit(28, 32, 36), TimeSplit(32, 36, 40)]
    apart = [compare(GRAPH, [], split=split).errors for split in splits]
    assert_array_equal(compare(GRAPH, [], split=splits).errors, pd.concat(apart))
    graphs = [random_graph(steps, 3, 1, steps, ragged=False) for steps in (9, 5, 7)]
    assert_allclose(compare(graphs, []).table.loc["Last value", "mse"], np.mean(np.diff(graphs[2].x, axis=0) ** 2))


@dataclass
class Recorded(pg.evaluation.Method):
    """Logs each trial, and waits at the third for as long as a file exists."""

    folder: object

    def candidates(self, task):
        return [[{"level": level}] for level in range(5)]

    def errors(self, group, task):
        with (self.folder / "log").open("a") as log:
            log.write(str(group[0]["level"]))
        while group[0]["level"] == 2 and (self.folder / "hold").exists():
            time.sleep(0.05)
        return [abs(group[0]["level"] - 3.0)]

    def fit(self, settings, task, seed):
        return lambda graph: pg.evaluation.methods.Prediction(np.full(graph.x.shape, settings["level"]))


def test_a_killed_search_resumes_and_changed_data_is_never_stale(tmp_path):
    (tmp_path / "hold").touch()
    (log := tmp_path / "log").touch()
    code = f"import sys; sys.path[:] = {sys.path}; from {__name__} import *; import pathlib; "
    code += "compare(GRAPH, Recorded(pathlib.Path(sys.argv[1])), store=sys.argv[1])"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path]) as process:
        while "2" not in log.read_text():
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    (tmp_path / "hold").unlink()
    resumed = compare(GRAPH, Recorded(tmp_path), store=tmp_path)
    assert log.read_text() == "012" + "234"
    fresh = compare(GRAPH, Recorded(tmp_path))
    pd.testing.assert_frame_equal(*(result.table.drop(columns="fit_seconds") for result in (resumed, fresh)))
    for changed in (
        {"graph": replaced(GRAPH, x=GRAPH.x + 1e-9)},
        {"graph": replaced(GRAPH, weights=None)},
        {"graph": GRAPH, "horizon": 2},
    ):
        log.write_text("")
        compare(models=Recorded(tmp_path), store=tmp_path, **changed)
        assert log.read_text() == "01234"


def test_a_changed_setting_is_never_stale_and_parallel_jobs_agree(tmp_path):
    def run(max_iter, **options):
        return compare(GRAPH, Direct(pg.HMM4G(max_iter=max_iter), {"n_states": [2, 3]}), n_seeds=1, **options).trials

    assert not run(1, store=tmp_path).equals(run(2, store=tmp_path))
    pd.testing.assert_frame_equal(run(2, n_jobs=2), run(2, store=tmp_path))


def test_a_failing_trial_is_reported_and_the_others_stand():
    result = compare(GRAPH, {"some": Direct(SMALL, {"n_states": [99, 2]}), "none": pg.HMM4G(0)}, n_seeds=1)
    assert result.table.loc["some", "settings"] == "n_states=2"
    assert result.trials["error"].notna().tolist() == [True, False]
    assert result.table["mse"].isna().tolist() == [False] * 5 + [True]
    assert "none: 1 failed. ValueError: n_states must be" in str(result)


def test_names_stay_text(tmp_path):
    result = compare(GRAPH, {"<script>$x^$</script>": SMALL, "=1+1": SMALL}, n_seeds=1)
    for name in ("r.html", "r.csv", "r.md", "r.tex"):
        result.save(tmp_path / name)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "trials" not in page.split("base64")[1].split('">')[1]
    assert r"| \<script\>\$x^\$\</script\> " in (tmp_path / "r.md").read_text(encoding="utf-8")
    assert r"\textless{}script\textgreater{}\$x\textasciicircum{}\$" in (tmp_path / "r.tex").read_text(encoding="utf-8")
    assert "http" not in page.split("base64")[0]
    assert pd.read_csv(tmp_path / "r.csv")["model"].iloc[-1] == "'=1+1"


def test_a_table_too_wide_for_a_latex_page_is_cut_and_each_part_names_its_rows():
    table = markup.Table([["h", "name", *(letter * 25 for letter in "abc")]] * 2, [True, False, True, True, True])
    rows = [line for line in markup.as_latex(table).splitlines() if "&" in line]
    assert rows == [rf"h & name & {'a' * 25} & {'b' * 25} \\"] * 2 + [rf"h & name & {'c' * 25} \\"] * 2


def test_plots_show_the_models_numbers_and_keep_labels_as_text(tmp_path):
    graph = replaced(GRAPH, nodes=[f"${node}^$" for node in range(9)])
    model, dian = pg.HMM4G(3, 2, max_iter=3).fit(graph), neural.DIAN(hidden=4, max_epochs=1).fit(graph)
    forecast = model.forecast(graph, 3)
    figures = [
        plots.states(model, graph),
        plots.convergence(model),
        plots.forecast(forecast, graph, [graph.nodes[4]]),
        plots.attention(dian, graph),
        plots.network(model, graph),
        plots.anomalies(model.anomalies(graph), graph),
        plots.transitions(model),
    ]
    for figure in figures:
        figure.savefig(tmp_path / "plot.png", dpi=30)  # a formula with a bare ^ would fail here
    shown = figures[0].axes[0].images[0].get_array().T
    assert_array_equal(shown.mask, np.isnan(graph.where_present(graph.x)).all(2))
    assert len(set(zip(shown.compressed(), model.decode(graph)[~shown.mask], strict=True))) == 3
    assert_array_equal(figures[1].axes[0].lines[1].get_ydata(), model.history_[1])
    assert_array_equal(figures[2].axes[0].lines[1].get_ydata(), forecast.mean[:, 4, 0])
    assert set(figures[3].axes[0].images[0].get_array().sum(0).round(6)) == {0, 1}
