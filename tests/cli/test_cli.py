import inspect
import os
import re
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
import typer
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from probgraph import cli
from probgraph._core import choices
from probgraph.cli.inputs import steps_before, with_starts
from probgraph.cli.settings import KINDS
from probgraph.emissions import registry
from tests.oracles.models import random_graph, replaced

GRAPH = replaced(random_graph(20, 3), nodes=["=1+1", "007", 'a,"b"'])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command on GRAPH, in an empty folder; return its exit status or error, and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pg.datasets, "load", lambda name: GRAPH)
    monkeypatch.setattr(pg.datasets, "NAMES", ("data",))

    def command(line):
        monkeypatch.setattr(sys, "argv", ["probgraph", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    return command


def printed_scores(output):
    return [float(value) for value in re.findall(r"layer \d +(\S+)", output)]


def test_demo_runs_as_a_module(tmp_path):
    output = subprocess.check_output([sys.executable, "-m", "probgraph", "demo"], cwd=tmp_path, text=True)
    assert "Simulated data" in output
    plain, with_graph, _ = printed_scores(output)
    assert with_graph > plain
    assert np.load(tmp_path / "demo-embeddings.npz")["embedding"].shape == (150, 200, 60)


def test_commands_equal_the_library(run):
    model = pg.HMM4G(3, 2, random_state=4).fit(GRAPH[:16])
    expected = [model.score(GRAPH, 16, layer) for layer in range(2)]
    assert run("fit data --states 3 --layers 2 --seed 4 --until 16 -o m.safetensors")[0] == 0
    assert_allclose(printed_scores(run("score data -m m.safetensors --start 16 -o s.npy")[1]), expected, atol=1e-4)
    assert_allclose(printed_scores(run("score data --states 3 --layers 2 --seed 4")[1]), expected, atol=1e-4)
    assert_array_equal(np.load("s.npy"), model.score_samples(GRAPH)[16:])
    run("embed data -m m.safetensors")
    saved = np.load("embeddings.npz")
    assert_array_equal(saved["embedding"], model.transform(GRAPH))
    assert saved["nodes"].tolist() == GRAPH.nodes.tolist()


def test_tables_carry_labels_and_csv_keeps_them_as_text(run):
    expected = pg.HMM4G(2, 1, embedding="unigram").fit_transform(GRAPH).reshape(60, 2)
    for name in ("e.csv", "e.parquet"):
        run(f"embed data --states 2 --layers 1 --embedding unigram -o {name}")
    for table, first in [(pd.read_csv("e.csv"), "'=1+1"), (duckdb.read_parquet("e.parquet").df(), "=1+1")]:
        assert table["node"].tolist() == [first, "007", 'a,"b"'] * 20
        assert table["time"].tolist() == np.arange(20).repeat(3).tolist()
        assert_allclose(table[["embedding_0", "embedding_1"]], expected, rtol=1e-6)


def test_a_concurrent_score_is_labelled_as_such(run):
    assert run("score data --context concurrent")[1].startswith("Pseudo-log-likelihood")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit data --states 65", "from 1 to 64"),
        ("fit data --until 99", "--until must be"),
        ("fit data -o nowhere/model", "does not exist"),
        ("embed data -o e.xlsx", "end its name in"),
        ("embed data -m m.npz -o m.npz", "would overwrite the model"),
        ("score data -m missing", "no file missing"),
        ("score data -m missing --states 3", "--states only applies to a new fit"),
        ("score data --start 20", "--start must be"),
        ("embed nothing.csv", "neither a file nor one of"),
        ("embed data --time day", "--time applies to files"),
        ("embed data --plot e.jpg", "end its name in"),
        ("forecast data --quantiles 0.5,x", "--quantiles takes numbers parted by commas, not '0.5,x'"),
        ("forecast data --quantiles 0.5,2", "strictly between 0 and 1"),
        ("fit data --decays 0.5;0.9", "--decays takes numbers"),
        ("fit data --kind hmm4g --n-draws 3", "--kind hmm4g has no --n-draws"),
        ("fit data --kind best", "--kind must be one of"),
        ("embed data -m missing --until 3", "--until only applies to a new fit"),
        ("forecast data --horizon 0", "--horizon"),
        ("fit data --kind auto --states 3", "chooses --states itself"),
        ("compare data --models mean,nope", "no model 'nope'"),
        ("compare data --horizon 4-1", "--horizon takes"),
        ("compare data --device gpu", "device must be"),
        ("fit data --colour", "No such option"),
    ],
)
def test_errors_are_one_line_and_write_nothing(run, tmp_path, line, message):
    error, _ = run(line)
    assert message in error
    assert "\n" not in error
    assert not list(tmp_path.iterdir())


@pytest.fixture
def files(tmp_path):
    """A wide table as a German spreadsheet saves it, with a spike, and an edge list."""
    x = np.random.default_rng(0).normal(50, 2, (60, 3)).round(2)
    x[55, 1] = 99
    table = pd.DataFrame(x, pd.date_range("2020-01-01", periods=60, freq="MS", name="Datum"), ["$a^$", "007", "Győr"])
    table.to_csv(tmp_path / "x.csv", sep=";", decimal=",", date_format="%d.%m.%Y", encoding="utf-8-sig")
    table[table.columns[::-1]].to_csv(tmp_path / "reordered.csv")
    (tmp_path / "e.csv").write_text("From,To\n$a^$,007\n007,Győr\n", encoding="utf-8")
    return pg.TemporalGraph(x, [[0, 1], [1, 2]], nodes=table.columns, times=table.index)


def test_own_files_give_labelled_forecasts_anomalies_and_plots(run, files, tmp_path):
    assert run("forecast x.csv -e e.csv --horizon 2 --plot f.png")[0] == 0
    expected = pg.AutoHMM4G().fit(files).forecast(files, 2).to_frame()
    written = pd.read_csv("forecast.csv", dtype={"node": str})
    assert written["time"].tolist() == ["2025-01-01"] * 3 + ["2025-02-01"] * 3
    assert written["node"].tolist() == files.nodes.tolist() * 2
    assert_allclose(written["q0.95"], expected["q0.95"])
    assert re.search(r"reason\n2024-08-01 +007", run("score x.csv -e e.csv -o s.parquet --plot s.png")[1])
    assert len(duckdb.read_parquet("s.parquet")) == 12 * 3
    for line in ("embed x.csv -e e.csv --plot e.png", "fit x.csv -e e.csv --states 3 --plot t.png"):
        assert run(line)[0] == 0
    assert all((tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in "fset")


def test_a_saved_model_matches_nodes_by_name(run, files):
    run("fit x.csv -e e.csv --scale node --states 2")
    for name in ("x", "reordered"):
        run(f"score {name}.csv -e e.csv -m model.safetensors -o {name}.parquet")
    tables = (duckdb.read_parquet(f"{name}.parquet").order("time, node").df() for name in ("x", "reordered"))
    pd.testing.assert_frame_equal(*tables, atol=1e-5)


def test_inputs_and_earlier_output_survive(run, files, tmp_path, monkeypatch):
    (tmp_path / "link.csv").symlink_to("e.csv")
    assert "would overwrite the data" in run("embed x.csv -o ./x.csv")[0]
    assert "would overwrite the edges" in run("forecast x.csv -e e.csv -o link.csv")[0]
    (tmp_path / "out.csv").write_text("earlier")
    before = set(tmp_path.iterdir())

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    assert run("embed x.csv --states 2 -o out.csv")[0] == 130
    assert ((tmp_path / "out.csv").read_text(), set(tmp_path.iterdir())) == ("earlier", before)


def test_messages_name_options_not_arguments(run, tmp_path):
    (tmp_path / "x.csv").write_text("date,a\n01/02/2024,1\n01/03/2024,2\n")
    assert "--day-first or --month-first" in run("embed x.csv")[0]
    assert "the right one with --time" in run("embed x.csv --time when")[0]


def test_compare(run, files, tmp_path):
    status, output = run("compare x.csv -e e.csv --models simple-ff --quick --origins 2 -o table.csv")
    assert (status, "Simple-FF" in output) == (0, True)
    assert pd.read_csv("table.csv")["model"].tolist() == ["Mean", "Linear", "Last value", "Lagged linear", "Simple-FF"]


def test_compare_infers_links_from_a_list_of_events(run):
    edges = pg.datasets.simulate_contacts(20, 12).flat_edges
    pd.DataFrame({"time": edges.steps, "source": edges.pairs[0], "target": edges.pairs[1]}).to_csv("m.csv", index=False)
    status, output = run("compare m.csv --models edgebank")
    assert (status, "m.csv: Predicting links" in output, "Decayed Katz" in output) == (0, True, True)


def test_reproduce_prints_our_own_result_beside_the_papers(run):
    status, output = run("reproduce pedalme --models mean,hmm4g --quick -o table.csv")
    row = pd.read_csv("table.csv", index_col="model").loc["HMM4G"]
    expected = pg.evaluation.compare(GRAPH, ["hmm4g"], grid="quick", n_seeds=1).table.loc["HMM4G", "mse"]
    assert (status, row["runs"], row["paper_mse"]) == (0, 1, 1.769)
    assert_allclose(row["mse"], expected, equal_nan=False)
    printed = re.search(r"^ *HMM4G +([\d.]+) .* 1\.769", output, re.MULTILINE)
    assert_allclose(float(printed[1]), expected, rtol=5e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_every_setting_is_an_option_that_shows_the_estimators_default(kind):
    options = {option.name: option for option in typer.main.get_command(cli.app).commands["fit"].params}
    for name, default in getattr(pg, KINDS[kind].estimator)().get_params().items():
        assert options[name].default is None
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else "" if default is None else str(default)
        usual, *others = (options[name].show_default or "").split("; ")
        assert shown == usual or f"{shown} for {kind}" in others or name == "directed"  # that one is for reading


def test_help_lists_the_choices_and_defaults_of_the_library():
    assert set(choices.EMISSIONS) <= registry.CLASSES.keys()
    options = {option.name: option for option in typer.main.get_command(cli.app).commands["fit"].params}
    for name in ("neighbours", "encoding"):
        assert options[name].show_default == str(inspect.signature(pg.read).parameters[name].default)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "--n-states 2 --lags 1 --season 4,6.5 --decays 0.5 --no-use-weights --tol 0 --max-iter 2 --dtype float64",
            pg.HMM4G(2, lags=1, season=(4, 6.5), decays=(0.5,), use_weights=False, tol=0, max_iter=2, dtype="float64"),
        ),
        ("--states 2 --n-layers 1 --season 4 --decays= --seed 3", pg.HMM4G(2, 1, season=4, decays=(), random_state=3)),
        ("--states 2 --layers 1 --n-steps 2 --n-draws 2", pg.VariationalHMM4G(2, 1, n_steps=2, n_draws=2)),
        ("--validation 0.3 --embedding unigram", pg.AutoHMM4G(validation=0.3, embedding="unigram")),
    ],
    ids=["several", "one or none", "variational", "auto"],
)
def test_options_reach_the_estimator_that_takes_them(run, options, expected):
    assert run(f"fit data {options}")[0] == 0
    saved = pg.load("model.safetensors")
    assert (type(saved), saved.get_params()) == (type(expected), expected.get_params())


def test_settings_that_apply_after_a_fit_go_with_a_saved_model(run):
    model = pg.HMM4G(2, 1).fit(GRAPH)
    model.save("m.safetensors")
    assert run("embed data -m m.safetensors --embedding unigram --memory 0.5 --device cpu -o e.npy")[0] == 0
    assert_array_equal(np.load("e.npy"), model.set_params(embedding="unigram", memory=[0.5]).transform(GRAPH))


@pytest.mark.parametrize("position", range(1, 9))
def test_steps_are_counted_through_all_the_runs(position):
    runs = [GRAPH[:3], GRAPH[5:6], GRAPH[10:15]]
    times = [time for graph in runs for time in graph.times]
    assert [time for graph in steps_before(runs, position) for time in graph.times] == times[:position]
    assert [time for graph, first in with_starts(runs, position) for time in graph.times[first:]] == times[position:]


def test_help_loads_nothing_heavy():
    code = "import sys, probgraph.cli; probgraph.cli.app(['fit', '--help'], standalone_mode=False); "
    code += "print({'numpy', 'torch', 'pandas'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8")
    assert "Fitting" in output
    assert output.endswith("set()\n")
