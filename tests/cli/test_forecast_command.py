"""`probgraph forecast`: levels, paths, the hubs' format and covariates."""

import numpy as np
import pandas as pd
import pytest

from tests.cli.test_cli import run  # noqa: F401


@pytest.fixture
def sales(tmp_path):
    """Holidays add 50. The last three days have no values yet."""
    days, holiday = pd.date_range("2024-01-01", periods=83), np.arange(83) % 9 == 0
    values = np.where(np.arange(83) < 80, 100 + 50 * holiday + np.random.default_rng(0).normal(size=(2, 83)), np.nan)
    table = {"day": np.tile(days, 2), "shop": np.repeat(["a", "b"], 83), "sales": values.ravel()}
    table = pd.DataFrame(table | {"holiday": np.tile(holiday, 2).astype(int)})
    table.to_csv(tmp_path / "sales.csv", index=False)
    table.dropna().to_csv(tmp_path / "past.csv", index=False)


def test_rows_of_covariates_after_the_last_value_are_the_future(run, sales):  # noqa: F811
    line = "forecast sales.csv --time day --node shop --covariates holiday --lags 1 --states 2 --layers 1"
    assert run(f"{line} --paths 50 --plot f.png")[0] == 0
    table = pd.read_csv("forecast.csv").query("node == 'a'")
    assert table["time"].tolist() == ["2024-03-21", "2024-03-22", "2024-03-23"]
    assert table["mean"].tolist() == pytest.approx([100, 150, 100], abs=3)
    for wrong in (line.replace("sales.csv", "past.csv"), f"{line} --horizon 4"):
        assert "Add rows with the time and the covariates" in run(wrong)[0]


def test_the_hubs_format(run, sales):  # noqa: F811
    line = "forecast past.csv --time day --node shop --features sales --states 2 --horizon 2 --hub"
    run(line)
    assert pd.read_csv("forecast.csv")["output_type_id"].nunique() == 23
    run(f"{line} --quantiles 0.5")
    assert pd.read_csv("forecast.csv")[["horizon", "location"]].to_numpy().tolist() == [
        [0, "a"],
        [0, "b"],
        [1, "a"],
        [1, "b"],
    ]
