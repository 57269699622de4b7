"""The models that have names, and the papers' studies, on tiny data. Each row is checked against a fit by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgraph as pg
from probgraph import neural
from probgraph.evaluation import compare, mlp_readout, reproduce
from probgraph.neural import real, synthetic
from tests.oracles.models import random_graph
from tests.oracles.real_files import write_energy, write_traffic


@pytest.fixture(autouse=True)
def tiny_data(tmp_path, monkeypatch):
    write_energy(tmp_path)
    write_traffic(tmp_path)
    monkeypatch.setenv("PROBGRAPH_DATA", str(tmp_path))
    monkeypatch.setattr(synthetic, "_SPLIT_SIZES", (12, 4, 4))


def test_the_papers_hmm4g_has_a_row_of_our_own(monkeypatch):
    graph = random_graph(40, 6, 1, ragged=False)
    monkeypatch.setattr(pg.datasets, "load", lambda name: graph)
    (result,) = reproduce("pedalme", ["hmm4g"], grid="quick")
    model = pg.HMM4G(10, 2, context="concurrent", use_weights=False, tol=0, max_iter=20).fit(graph[:32])
    embeddings, targets = model.transform(graph), graph[:36].targets()
    targets[31] = np.nan  # it lies in the validation period
    readout = mlp_readout(embeddings[:36], targets, 32, 36, max_epochs=50)
    expected = np.mean((readout.predict(embeddings[36:-1]) - graph.x[37:]) ** 2)
    row = result.table.loc["HMM4G"]
    assert (row["failures"], row["runs"], row["paper_mse"]) == ("", 1, 1.769)
    assert_allclose(row["mse"], expected, rtol=1e-4)
    assert all(text in str(result) for text in ("Paper's MSE", "1.769", f"{row['mse']:.3f}"))


def test_hmm4g_best_finds_a_season_and_leaves_out_what_cannot_predict_the_targets():
    x = 5 * np.sin(2 * np.pi * np.arange(120) / 9)[:, None] + np.random.default_rng(0).normal(size=(120, 6))
    graph = pg.TemporalGraph(x, [[0, 1], [1, 2]])
    result = compare(graph, ["hmm4g-best"], grid="quick", n_seeds=1)
    row, trials = result.table.loc["HMM4G-best"], result.trials
    assert trials["settings"].str.extract(r"method=(\w+)")[0].tolist() == ["autoregressive"] * 2 + ["stacked"] * 3
    assert row["failures"] == ""
    assert row["settings"] == trials["settings"][trials["validation_mse"].idxmin()]
    assert "season=9" in row["settings"]
    assert row["mse"] < 1.3  # the noise has a variance of 1, and the wave of 12.5
    errors = pg.HMM4G(8, 1, lags=2, shrinkage=400, season=9).fit(graph[:96]).predict(graph)[96:107] - graph.x[97:108]
    assert_allclose(trials["validation_mse"][1], np.mean(errors**2), rtol=1e-5)
    trials = compare(graph, ["hmm4g-best"], grid="quick", n_seeds=1, horizon=2).trials
    assert trials["settings"].str.extract(r"method=(\w+)")[0].tolist() == ["stacked"] * 3
    assert trials["error"].isna().all()


def rmse_by_hand(model, study):
    if study in synthetic.TASKS:
        training, validation, test = ([part.graph] for part in synthetic.splits(study))
        model.set_params(hidden=5, learning_rate=0.03)
    else:
        training, validation, test = getattr(real, study)()
        model.set_params(truncation=20, batch_size=64)
    model.set_params(max_epochs=2).fit(training, validation)
    return np.nanmean([(model.predict(graph) - graph.y) ** 2 for graph in test]) ** 0.5


@pytest.mark.parametrize(
    ("study", "published"), [("synthetic", [0.51, 0.17, 0.23]), ("energy", [0.028]), ("traffic", [38.86])]
)
def test_the_dian_studies(study, published):
    results = reproduce(study, ["dian", "mean"], grid="quick")
    names = synthetic.TASKS if study == "synthetic" else [study]
    for result, name, figure in zip(results, names, published, strict=True):
        assert result.title == f"{name}, quick grid"
        assert result.table["failures"].eq("").all()
        assert result.table.loc["DIAN", "paper_rmse"] == figure
        assert_allclose(result.table.loc["DIAN", "rmse"], rmse_by_hand(neural.DIAN(), name), rtol=1e-5)
    assert results[0].table.loc["Last value", "mse"] == pytest.approx(results[0].table.loc["Mean", "mse"])


def test_the_papers_own_dian_has_a_row():
    row = reproduce("dynamic_noise", ["dian-paper"], grid="quick")[0].table.loc["DIAN-paper"]
    training, validation, test = (part.graph for part in synthetic.splits("dynamic_noise"))
    model = neural.DIAN.paper(synthetic=True, max_epochs=2).fit(training, validation)
    assert_allclose(
        row[["mse", "paper_rmse"]].astype(float), [np.nanmean((model.predict(test) - test.y) ** 2), 0.51], 1e-5
    )


def test_the_sensitivity_study():
    results = reproduce("sensitivity", grid="quick")
    varied = [("dynamic_noise", "heads", 8), ("noise_time_shifted", "heads", 2), ("energy", "hidden", 16)]
    for result, (study, setting, value) in zip(results, varied, strict=True):
        errors = result.table["rmse"].filter(like="DIAN")
        assert (result.title, errors.nunique()) == (f"{study}, by {setting}, quick grid", 4)
        expected = rmse_by_hand(neural.DIAN(**{setting: value}), study)
        assert_allclose(errors[f"DIAN, {setting}={value}"], expected, rtol=1e-5)
