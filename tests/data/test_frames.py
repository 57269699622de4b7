import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import probgraph as pg

from_frames = pg.TemporalGraph.from_frames
VALUES = pd.DataFrame({"time": [1, 1, 2, 2, 4, 4], "node": ["007", "7"] * 3, "cases": [1, 2, 3, 4, 5, 6]})
EDGES = pd.DataFrame({"source": ["7"], "target": ["007"]})
EXPECTED = [[1, 2], [3, 4], [np.nan, np.nan], [5, 6]]


@given(st.permutations(range(6)))
def test_shuffled_rows_are_joined_by_label_and_a_gap_is_missing(order):
    graph = from_frames(VALUES.iloc[order], EDGES)
    assert_array_equal(graph.x[..., 0], EXPECTED)
    assert (graph.nodes.tolist(), graph.times.tolist(), graph.features.tolist()) == (
        ["007", "7"],
        [1, 2, 3, 4],
        ["cases"],
    )
    assert graph.edges.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    "values",
    [
        VALUES.set_index(["time", "node"]),
        VALUES.rename(columns=str.title),
        VALUES.convert_dtypes(),
        VALUES.astype({"node": "category", "time": "category", "cases": str}),
        VALUES.astype(object),
        VALUES.pivot(index="time", columns="node", values="cases"),
    ],
)
def test_other_forms_of_the_same_table(values):
    assert_array_equal(from_frames(values, EDGES).x[..., 0], EXPECTED)


def test_wide_columns_in_another_order_than_the_edges():
    wide = pd.DataFrame({"c": [1, 2], "a": [3, 4], "b": [5, 6]}, index=pd.date_range("2024-01-01", periods=2))
    graph = from_frames(wide, pd.DataFrame({"source": ["a"], "target": ["c"]}))
    assert graph.x[0, graph.edges[:, 0], 0].tolist() == [3, 1]


def test_named_columns_targets_and_timed_weighted_edges():
    values = VALUES.rename(columns={"time": "week", "node": "town"}).assign(label=range(6), note="text")
    edges = pd.DataFrame({"a": ["7", "007", "7"], "b": ["007", "7", "7"], "week": [4, 1, 4], "flow": [2.0, 3, 4]})
    graph = from_frames(
        values,
        edges,
        time="week",
        node="town",
        features=["cases"],
        targets=["label"],
        source="a",
        target="b",
        weight="flow",
    )
    assert [pairs.tolist() for pairs in graph.edges] == [[[0], [1]], [[], []], [[], []], [[1, 1], [0, 1]]]
    assert [weights.tolist() for weights in graph.weights] == [[3], [], [], [2, 4]]
    assert_array_equal(graph.y, graph.x - 1)


def test_undirected_edges_run_each_way_once():
    values = pd.DataFrame({"time": 0, "node": list("abc"), "value": 1})
    edges = pd.DataFrame({"source": list("abbc"), "target": list("bacc")})
    assert sorted(from_frames(values, edges, directed=False).edges.T.tolist()) == [
        [0, 1],
        [1, 0],
        [1, 2],
        [2, 1],
        [2, 2],
    ]


@pytest.mark.parametrize(
    "grid",
    [
        pd.Index([10, 15, 20, 25, 30]),
        pd.Index([0.0, 0.25, 0.5, 0.75, 1.0]),
        pd.date_range("2024-01-01", periods=5, freq="7D"),
        pd.date_range("2024-01-01 23:50", periods=5, freq="5min"),
        pd.date_range("2023-12-01", periods=5, freq="MS"),
        pd.date_range("2023-11-30", periods=5, freq="ME"),
        pd.date_range("2020-01-01", periods=5, freq="YS"),
        pd.date_range("2024-03-29", periods=5, freq="D", tz="Europe/Berlin"),
        pd.date_range("2024-10-27", periods=5, freq="h", tz="Europe/Berlin"),
        pd.period_range("2024Q1", periods=5, freq="Q"),
        pd.timedelta_range("0s", periods=5, freq="2s"),
    ],
)
def test_a_gap_is_found_on_any_grid(grid):
    graph = from_frames(pd.DataFrame({"time": grid.delete(3), "a": [0, 1, 2, 4]}))
    assert graph.times.tolist() == grid.tolist()
    assert_array_equal(graph.x.ravel(), [0, 1, 2, np.nan, 4])


def test_rounded_float_times_and_iso_text():
    assert from_frames(pd.DataFrame({"time": [0.1, 0.2, 0.3, 0.7], "a": 1})).n_steps == 7
    assert from_frames(pd.DataFrame({"time": ["2024-03-01", "2024-02-27", "2024-02-28"], "a": 1})).n_steps == 4


@pytest.mark.parametrize(
    ("values", "edges", "message"),
    [
        (VALUES.assign(time=[1, 1, 2, 2, 2, 4]), EDGES, "Rows 2 and 4 .* time 2 and node 007"),
        (VALUES.assign(cases=[1, 2, "n/a", 4, 5, 6]), EDGES, "Row 2 of values has 'n/a' in column 'cases'"),
        (VALUES.assign(cases=[1, 2, np.inf, 4, 5, 6]), EDGES, "Row 2 of values has inf in column"),
        (VALUES.assign(node=["007", None] * 3), EDGES, "Row 1 of values has no node"),
        (VALUES.assign(time=[1, 1, 2, None, 4, 4]), EDGES, "Row 3 of values has the time nan"),
        (VALUES.assign(time="01/02/2024"), EDGES, "Row 0 .* '01/02/2024'"),
        (VALUES.assign(time=[0, 0, 2, 2, 5, 5]), EDGES, "not evenly spaced: the gap from 2 to 5"),
        (VALUES.assign(time=np.repeat(["2024-01-01", "2024-01-02", "2204-01-03"], 2)), EDGES, "to 2204-01-03"),
        (VALUES.rename(columns={"time": "date"}), EDGES, "no column 'time'.* time="),
        (VALUES.rename(columns={"node": "town"}), EDGES, "name it with node="),
        (VALUES[:0], EDGES, "no rows"),
        (VALUES, EDGES.assign(source=[7]), "Row 0 of edges has the unknown node 7"),
        (VALUES, EDGES.assign(time=9), "Row 0 of edges has the unknown time 9"),
        (VALUES, EDGES.assign(weight=-1), "Row 0 of edges has weight -1"),
        (VALUES, EDGES.rename(columns={"source": "from"}), "no column 'source'"),
    ],
)
def test_bad_tables_are_named(values, edges, message):
    with pytest.raises(ValueError, match=message):
        from_frames(values, edges)
