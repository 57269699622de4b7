"""`probgraph impute` and `probgraph states`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgraph as pg
from tests.cli.test_cli import run  # noqa: F401

FIT = "--states 2 --layers 1"
DAYS = pd.date_range("2024-01-01", periods=20)
VALUES = np.random.default_rng(0).normal(size=(20, 3)).round(2)


def texts(name, **options):
    return pd.read_csv(name, dtype=str, keep_default_na=False, **options)


def test_a_long_table_comes_back_with_its_own_text_and_the_rows_it_lacked(run):  # noqa: F811
    table = pd.DataFrame({"Day": DAYS.strftime("%d/%m/%Y").repeat(3), "site": ["007", "=1+1", "b"] * 20})
    table = table.assign(level=[f"{value:.3f}" for value in VALUES.ravel()], remark="as seen")
    table.loc[4, "level"] = "NA"
    table.drop([9, 10, 11, 30]).to_csv("levels.csv", index=False)
    assert run(f"impute levels.csv --node site {FIT} --quantiles 0.1,0.9 --plot gaps.png")[0] == 0
    result, graph = texts("filled.csv"), pg.read("levels.csv", node="site", features="level")
    is_filled = result.index.isin([4, 9, 10, 11, 30])
    assert result.columns.tolist() == [*table.columns, "level_filled", "level_q0.1", "level_q0.9"]
    assert_array_equal(result["level_filled"] == "True", is_filled)
    assert_array_equal(result[["Day", "site"]], table[["Day", "site"]].replace("=1+1", "'=1+1"))
    assert_array_equal(result[["level", "remark"]][~is_filled], table[["level", "remark"]][~is_filled])
    expected = pg.HMM4G(2, 1).fit(graph).impute_quantile(graph, [0.1, 0.5, 0.9]).reshape(3, -1).T[is_filled]
    assert_allclose(result[["level_q0.1", "level", "level_q0.9"]][is_filled].astype(float), expected, rtol=1e-4)
    assert "'level_filled' already" in run(f"impute filled.csv --node site --features level {FIT} -o again.csv")[0]
    assert "overwrite the data" in run("impute filled.csv")[0]


@pytest.mark.parametrize("is_across", [False, True])
def test_a_wide_table_keeps_its_shape_its_order_and_its_decimal_commas(run, is_across):  # noqa: F811
    table = pd.DataFrame(VALUES, pd.Index(DAYS.astype(str), name="date"), pd.Index(["z", "a", "m"], name="node"))[::-1]
    table.iloc[5, 1] = np.nan
    table = table.T if is_across else table
    table.to_csv("wide.csv", sep=";", decimal=",")
    for out in ("filled.csv", "filled.parquet"):
        assert run(f"impute wide.csv {FIT} -o {out}")[0] == 0
    result = pd.read_csv("filled.csv", sep=";", decimal=",", index_col=0)
    values, marks = result.iloc[:, : table.shape[1]], result[table.columns + "_filled"]
    assert (values.index.tolist(), values.columns.tolist()) == (table.index.tolist(), table.columns.tolist())
    assert_array_equal(marks, table.isna())
    assert_array_equal(values.mask(table.isna()), table)
    assert_allclose(pg.reading.files.read_parquet(Path("filled.parquet"))[table.columns], values, rtol=1e-5)


def test_longer_steps_give_a_row_for_each_step(run):  # noqa: F811
    pd.DataFrame({"date": DAYS, "a": VALUES[:, 0], "b": VALUES[:, 1]}).drop([6, 7]).to_csv("days.csv", index=False)
    run(f"impute days.csv --step 2D {FIT}")
    result = pd.read_csv("filled.csv", parse_dates=["date"])
    assert result["date"].tolist() == DAYS[::2].tolist()
    assert result["a_filled"].tolist() == [step == 3 for step in range(10)]
    assert_allclose(result["a"].drop(3), np.delete(VALUES[:, 0].reshape(10, 2).mean(1), 3))


def test_states_are_printed_and_written(run):  # noqa: F811
    pd.DataFrame(VALUES, pd.Index(DAYS, name="date"), list("abc")).to_csv("wide.csv")
    run("fit wide.csv --states 2 --layers 2")
    assert "States of layer 0" in run("states wide.csv -m model.safetensors --layer 0 -o states.csv")[1]
    expected = pg.load("model.safetensors").describe_states(pg.read("wide.csv"), 0)
    assert_allclose(pd.read_csv("states.csv", index_col="state"), expected.astype(float))
