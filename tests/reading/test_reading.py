"""Files as people save them."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import probgraph as pg
from tests.oracles.models import adjacency

pytestmark = pytest.mark.filterwarnings("ignore::probgraph.reading.ReadingNote")
NODES = ["007", "Győr", "NA"]
TIMES = pd.to_datetime(["2024-01-01", "2024-01-08", "2024-01-15", "2024-01-22"])
X = np.array([[1200, 1.5, 3], [13, np.nan, -4], [np.nan] * 3, [14, 1234.5, 0.25]])
WIDE = pd.DataFrame(X, TIMES.rename("date"), NODES).drop(TIMES[2])
LONG = WIDE.melt(var_name="county", value_name="cases", ignore_index=False)
LINKS = np.array([[0, 2, 0], [0, 0, 0.5], [0, 0, 0]])  # [sender, receiver]


def assert_clean(graph):
    assert graph.times.tolist() == TIMES.tolist()
    assert sorted(graph.nodes) == NODES
    assert_array_equal(graph.x[:, graph.nodes.get_indexer(NODES), 0], X)


@given(
    st.sampled_from(["wide", "long"]),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), (",", ","), ("|", ".")]),
    st.sampled_from(
        ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%Y%m%d", "%G-W%V", "%d-%b-%y"]
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff", "Weekly cases\n\n", "sep=;\n"]),
    st.sampled_from(["", "NA", "#N/A"]),
    st.sampled_from([0, 1]),
)
def test_any_way_of_saving_gives_the_clean_result(tmp_path_factory, layout, marks, dates, end, top, gap, quoting):
    table = (WIDE if layout == "wide" else LONG).sample(frac=1, random_state=0)
    text = table.to_csv(sep=marks[0], decimal=marks[1], date_format=dates, na_rep=gap, quoting=quoting)
    path = tmp_path_factory.mktemp("saved") / "a [1].csv"
    path.write_bytes((top + text + "\n").replace("\n", end).encode())
    assert_clean(pg.read(path))


@pytest.mark.parametrize(
    "text",
    [
        'Date , 007,Győr ,NA,\n2024-01-01,"1,200",1.5,3,\n\n2024-01-08, 13 ,n/a,\N{MINUS SIGN}4,\n'
        '2024-01-22,14,"1,234.5",.25,\n,,,,\n',
        "Export;;;\n;007;Győr;NA\n01.01.24;1.200;1,5;3\n08.01.24;13;;-4\n22.01.24;14;1\u00a0234,5;2,5E-1",
        "date,007,Gyo\u030br,NA,remark\n45292,1200,1.5,3,ok\n45299,13,,-4,ok\n45313,14,1234.5,0.25,late\n",
        "county,lat,1/1/24,1/8/24,1/22/24\n007,1,1200,13,14\nGyőr,1,1.5,,1234.5\nNA,1,3,-4,0.25\n",
    ],
)
def test_typed_tables(read, text):
    assert_clean(read(text))


def test_parquet_dataframes_and_other_encodings(read, tmp_path):
    duckdb.from_df(LONG.reset_index()).write_parquet(str(tmp_path / "x[1].parquet"))
    for source in (tmp_path / "x[1].parquet", LONG, LONG.reset_index(), WIDE, WIDE.rename_axis(None)):
        assert_clean(pg.read(source))
    for encoding in ("utf-16", "cp1250"):
        with pytest.raises(ValueError, match=r"not utf-8 text.*encoding="):
            read(WIDE.to_csv().encode(encoding))
        assert_clean(read(WIDE.to_csv().encode(encoding), encoding=encoding))


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%Y%m", "%b %Y", "%d/%m/%Y", "%m/%d/%Y"])
def test_monthly_steps(read, form):
    months = pd.date_range("2023-10-01", periods=6, freq="MS", name="month")
    assert read(pd.DataFrame({"a": range(6)}, months).to_csv(date_format=form)).times.tolist() == months.tolist()


def test_times_of_day_and_long_breaks(read):
    text = "Date,Time,id,v\n2024-03-30,23:00,1,5\n2024-03-31,00:00,1,6\n2024-03-31,02:00,10,7\n2024-04-01,01:00,2,8\n"
    first, second = read(text, max_gap=3)
    assert (len(first), len(second), second.first_step, first.nodes.tolist()) == (4, 1, 26, [1, 2, 10])
    assert len(read("time,a\n2024-03-31T01:00+01:00,1\n2024-03-31T03:00+02:00,2\n2024-03-31T04:00+02:00,3")) == 3


@pytest.mark.parametrize(
    "edges",
    [
        "SOURCE;Target;Weight\n007;Győr;2\nGyőr;NA;0,5\n",
        "weight,to,from\n2,Győr,007\n0.5,NA,Győr\n",
        ",NA,007,Győr\nGyőr,0.5,,0\n007,0,0,2\nNA,0,0,0\n",
        "NA,007,Győr,node,remark\n0.5,,0,Győr,ok\n0,0,2,007,\n0,0,0,NA,\n",
        "007,Győr,NA\n0,2,0\n0,0,0.5\n0,0,0\n",
    ],
)
def test_weighted_lists_and_matrices(read, edges):
    assert_array_equal(adjacency(read(LONG.to_csv(), edges), True)[0].T, LINKS)
    assert_array_equal(adjacency(read(LONG.to_csv(), edges, directed=False), True)[0], LINKS + LINKS.T)


@pytest.mark.parametrize("edges", ["007,Győr\nGyőr,NA\n", "here,there\n007,Győr\nGyőr,NA\n", "007,Győr,2\nGyőr,NA,1\n"])
def test_lists_with_no_usual_header_lose_no_edge(read, edges):
    assert read(LONG.to_csv(), edges).edges.tolist() == [[0, 1], [1, 2]]


def test_ids_that_all_look_like_numbers_keep_their_zeros(read):
    graph = read("date,fips,v\n2024-01-01,01001,1\n2024-01-01,1001,2\n", "from,to\n1001,01001\n")
    assert (graph.nodes.tolist(), graph.edges.tolist()) == (["01001", "1001"], [[1], [0]])


def test_timed_edges_and_numbers_as_labels(read):
    graph = read("day,1,2,10\n0,1,2,3\n1,4,5,6\n", "source,target,day\n10.0,2,1\n")
    assert [pairs.tolist() for pairs in graph.edges] == [[[], []], [[2], [1]]]


def test_nearest_neighbours_go_round_the_globe_and_nothing_is_dropped_silently(read):
    values = "date,a,b,c,d,remark\n2024-01-01,1,2,3,4,fine\n"
    graph = read(values, "id,code,Lat,Lng\n1,c,0,170\n2,a,0,179\n3,b,0,-179\n4,d,,\n5,e,0,0\n", neighbours=1)
    assert sorted(graph.edges.T.tolist()) == [[0, 1], [0, 2], [1, 0]]
    assert all(word in read.notes for word in ["'remark'", "'e'", "'d'"])


def test_features_are_matched_by_name_whatever_their_order(read):
    table = LONG.assign(tests=np.arange(9.0))
    model = pg.HMM4G(2, 1, scale="node").fit(read(table.to_csv()))
    assert model.score(read(table[::-1][["tests", "county", "cases"]].to_csv())) == model.score(read(table.to_csv()))


@pytest.mark.parametrize(
    ("values", "edges", "message"),
    [
        ("Title\n\ntime,node,v\n1,a,1\n\n2,a,2\n1,a,3\n", None, r"Rows 4 and 7 of .*x.csv are duplicates.*node a"),
        ("time,node,v\n1,a,1\n2,a,about 2\n", None, r"Row 3 of .*x.csv has 'about 2' in column 'v'"),
        ("time,a\n1,1\n2,2\nTotal,3\n", None, "Row 4 .* 'Total' in column 'time'"),
        ("time,a\n1,1\n2,2\n3,2,5\n4,1\n", None, "Row 4 .* more cells than the header"),
        ("time,a\n1,1\n2,2\n3,2,5,6\n4,1\n", None, "line 4"),
        ("time,a\n1,1,5\n2,2,5\n3,1,5\n", None, "Row 2 .* more cells than the header"),
        ("time,a,a\n1,1,2\n", None, "column 'a' more than once"),
        ("2024-01-01,1\n2024-01-02,2\n", None, "needs a first row that names its columns"),
        ("date,a\n01/02/2024,1\n01/03/2024,2\n", None, "'01/02/2024' could have its day or its month first.*dayfirst="),
        ("date,a\n13/02/2024,1\n14/02/2024,1\n02/15/2024,2\n", None, "Row 4 .* '02/15/2024'"),
        ("date,a\nJan-24,1\nFeb-24,2\n", None, "Row 2 .* 'Jan-24'"),
        ("time;a\n1;1,234\n2;17\n", None, "'1,234' .* decimal="),
        ("time;a\n1;1.234\n2;17\n", None, r"'1\.234' .* decimal="),
        ("date,a\n2024-01-01,1\n2024-01-02,1\n2204-01-03,1\n", None, "2204-01-03.*mistyped"),
        ("time,county,state,v\n1,a,b,1\n2,a,c,1\n", None, "'county' or 'state' could be the node.*node="),
        ("when,a\nearly,1\n", None, "no column of times.*time="),
        ("", None, "is empty"),
        ("time,a,b\n1,1,2\n", "from,to\na,b\nb,z\n", r"Row 3 of .*e.csv has the unknown node 'z'"),
        ("time,a,b\n1,1,2\n", "node,km\na,1\nb,2\n", "coordinates="),
        ("time,a,b\n1,1,2\n", "node,x,y\na,1,1\na,2,2\n", "Row 3 .* 'a' a second place"),
    ],
)
def test_faults_and_ambiguities_are_named(read, values, edges, message):
    with pytest.raises(ValueError, match=message):
        read(values, edges)


def test_options_settle_ambiguities(read):
    assert read("time;a\n1;1,234\n", decimal=",").x.item() == 1.234
    assert read("time;a\n1;1,234\n", decimal=".").x.item() == 1234
    assert read("date,a\n01/02/2024,1\n", dayfirst=True).times[0].month == 2


def test_a_table_that_is_nearly_all_gaps_is_refused():
    with pytest.raises(ValueError, match="over 99% empty"):
        pg.read(pd.DataFrame({"time": range(20_000), "node": range(20_000), "v": 1}))
