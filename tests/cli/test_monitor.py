"""`probgraph monitor`, and the method behind it."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import probgraph as pg
from probgraph.cli import app

TIMES = pd.date_range("2024-03-01", periods=260, freq="h")


@pytest.fixture(scope="module")
def readings():
    """A spike at a node with a risky name, one that falls silent, one that joins, and an hour with no rows."""
    x = 20 + 5 * np.sin(2 * np.pi * np.arange(260) / 24)[:, None] + np.random.default_rng(0).normal(0, 0.5, (260, 5))
    x[216, 0], x[230:, 1], x[:222, 4], x[245] = 60, np.nan, np.nan, np.nan
    table = pd.DataFrame(x.round(3), TIMES, ["=a", "007", "c", "d", "e"]).rename_axis(index="time", columns="node")
    return table.stack().dropna().rename("level").reset_index()


@pytest.fixture(scope="module")
def model(readings):
    return pg.HMM4G(2, 1, lags=2, season=24, max_iter=5).fit(rows(readings, 0, 200))


def between(readings, first, stop):
    return readings[readings["time"].isin(TIMES[first:stop])]


def rows(readings, first, stop):
    return pg.TemporalGraph.from_frames(between(readings, first, stop))


@pytest.fixture
def run(readings, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.safetensors")

    def run(first, stop, out="alerts.csv"):
        between(readings, first, stop).to_csv("rows.csv", index=False)
        return CliRunner().invoke(app, ["monitor", "rows.csv", "-m", "model.safetensors", "-o", out])

    return run


def test_how_the_rows_are_cut_makes_no_difference(readings, model):
    whole, stream = (
        model.stream(rows(readings, 0, 200)).monitor(rows(readings, 200, 260), 1),
        model.stream(rows(readings, 0, 200)),
    )
    cuts = [(190, 201), (0, 100), (201, 225), (220, 231), (231, 245), (246, 260)]
    parts = pd.concat([stream.monitor(rows(readings, *cut), 1) for cut in cuts], ignore_index=True)
    pd.testing.assert_frame_equal(parts, whole, rtol=1e-3, check_dtype=False)
    silent = whole[whole["reason"] == "silent"]
    assert list(zip(TIMES.get_indexer(silent["time"]), silent["node"], strict=True)) == [
        (230, "007"),
        *((245, node) for node in ["=a", "c", "d", "e"]),
    ]
    batch = model.anomalies(rows(readings, 0, 222), start=200)
    assert_allclose(whole["tail_probability"][: len(batch)], batch["tail_probability"], rtol=1e-3)


def test_rows_on_another_clock_are_refused_and_change_nothing(readings, model):
    stream, later = model.stream(rows(readings, 0, 200)), rows(readings, 200, 210)
    for times, message in [(None, "these are numbers"), (later.times + pd.Timedelta("7min"), "not evenly spaced")]:
        with pytest.raises(ValueError, match=message):
            stream.monitor(later.replace(times=times))
    assert stream.step == 200


@pytest.mark.parametrize("n_writes", [0, 1])
def test_a_monitor_that_dies_and_runs_again_gives_the_alerts_of_one_clean_run(run, monkeypatch, n_writes):
    assert run(0, 260, "clean.csv").exit_code == run(0, 210).exit_code == 0
    writes, rename = itertools.count(), Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *paths: rename(*paths) if next(writes) < n_writes else sys.exit(9))
        assert run(205, 240).exit_code == 9
    assert run(205, 260).exit_code == 0
    assert "No row is later" in run(250, 260).output
    alerts = pd.read_csv("alerts.csv", dtype={"node": str})
    pd.testing.assert_frame_equal(alerts, pd.read_csv("clean.csv", dtype={"node": str}), rtol=1e-3)
    listed = alerts[["time", "node", "reason"]].to_numpy().tolist()
    assert ["2024-03-10 00:00:00", "'=a", "outlier"] in listed
    assert ["2024-03-10 14:00:00", "007", "silent"] in listed


def test_a_monitor_keeps_to_its_own_files(run, readings):
    Path("notes.csv").write_text("a,b\n1,2\n")
    assert "other columns" in str(run(0, 30, "notes.csv").exception)
    assert Path("notes.csv").read_text() == "a,b\n1,2\n"
    with FileLock(".alerts.state.lock"):
        assert "Another monitor" in str(run(0, 30).exception)
    assert run(0, 30).exit_code == 0
    pg.HMM4G(2, 1, max_iter=2).fit(rows(readings, 0, 30)).save("model.safetensors")
    assert "not the state of a monitor of" in str(run(30, 40).exception)


def test_score_starts_at_a_date_and_lists_incidents(run):
    run(0, 260)
    arguments = ["score", "rows.csv", "-m", "model.safetensors", "--incidents", "--start"]
    output = CliRunner().invoke(app, [*arguments, "2024-03-10"]).output
    assert "steps 216 to 259" in output
    assert "=a 2024-03-10" in output
    for start, message in [("10/03/2024", "such as 2024-01-31"), ("2025-01-01", "after the last step")]:
        assert message in str(CliRunner().invoke(app, [*arguments, start]).exception)
