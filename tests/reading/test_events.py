"""Lists of events, tables of nodes, and the two with values."""

import gzip
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import probgraph as pg

UNIX = 1_700_000_400  # 2023-11-14 22:20
EVENTS = [(11, 12, 5), (12, 13, 50), (11, 12, 130), (13, 11, 1900), (12, 12, 1999)]
IN_STEPS = {(0, 11, 12): 2, (0, 12, 13): 1, (3, 13, 11): 1, (3, 12, 12): 1}


def links(graph):
    """The weight of each (step, sender, receiver)."""
    edges = graph.flat_edges
    keys = list(zip(edges.steps.tolist(), *(graph.nodes[end].tolist() for end in edges.pairs), strict=True))
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, edges.weights.tolist(), strict=True))


def lines(form):
    return "".join(
        form.format(u=u, v=v, t=t, unix=UNIX + t, date=pd.Timestamp(UNIX + t, unit="s")) + "\n" for u, v, t in EVENTS
    )


@given(
    st.lists(st.tuples(*[st.integers(0, 4)] * 2, st.integers(-50, 99), st.integers(0, 3)), min_size=1, max_size=30),
    st.integers(1, 40),
    st.booleans(),
)
def test_events_add_up_as_counting_them_does(events, step, directed):
    graph = pg.read(edges=pd.DataFrame(events, columns=["src", "dst", "time", "weight"]), step=step, directed=directed)
    times = [time for _, _, time, _ in events]
    expected = Counter()
    for u, v, time, weight in events:
        for pair in {(u, v)} if directed else {(u, v), (v, u)}:
            expected[(time - min(times)) // step, *pair] += weight
    assert links(graph) == +expected
    assert graph.times.tolist() == list(range(min(times), max(times) + 1, step))
    assert (graph.n_features, graph.present.all()) == (0, True)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,time\n" + lines("{u},{v},{t}"),
        "when,caller,callee\n" + lines("{date},{u},{v}"),
        lines("{t}\t{u}\t{v}"),
        lines("{u} {v} {t}"),
        lines("  {u}   {v}\t{unix} "),
        "# target source time\n" + lines("{v} {u} {date}"),
        lines("{unix}.5\t{u}\t{v}\t1A\t2B"),
        "# Directed graph, with times\n# Nodes: 3 Edges: 5\n# FromNodeId\tToNodeId\tTime\n" + lines("{u}\t{v}\t{t}"),
        "% asym positive\n% 5 3 3\n" + lines("{u} {v}\t1\t{unix}"),
        "#time,target,source\n" + lines("{t},{v},{u}"),
        lines("{u} {v} 1 {unix}") + "# a remark of many words\n\n# 11 13 1 1700000400\n",
        lines("{u},{v},{unix},1"),
    ],
)
def test_every_spelling_gives_the_same_graph_as_edges_and_as_data(read, saved, text):
    for graph in (read(edges=text, step="10min"), read(saved("e.txt.gz", gzip.compress(text.encode())), step="600s")):
        assert (links(graph), graph.x.shape) == (IN_STEPS, (4, 3, 0))


@pytest.mark.parametrize(
    "text",
    [
        "who;whom;at\n" + lines("{u};{v};{date:%d.%m.%Y %H:%M:%S}"),
        "t,i,j\n" + lines("{unix}000,{u},{v}"),
        "ts,u,v\n" + lines("{date:%Y-%m-%dT%H:%M:%SZ},{u},{v}"),
        lines("{date} {u} {v}"),
    ],
)
def test_events_that_could_be_two_nodes_values_must_be_given_as_edges(read, text):
    assert links(read(edges=text, step="10min")) == IN_STEPS
    with pytest.raises(ValueError, match=r"events.*source="):
        read(text, step="10min")


def test_values_that_could_be_events_are_reported(read):
    text = "time,buyer,seller\n1,11,12\n2,12,13\n3,13,11\n"
    assert (read(text).n_nodes, "source=" in read.notes) == (2, True)
    assert (read(text, node="none").n_nodes, read.notes) == (2, "")
    assert read(text, source="buyer", target="seller").n_nodes == 3


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "ended_at,started_at,start_id,end_id\n" + lines("2024-01-01 00:00,{date},{u},{v}"),
            {"time": "started_at", "source": "start_id", "target": "end_id"},
        ),
        ("u,i,ts,label\n" + lines("{u},{v},{t},0"), {"source": "u", "target": "i"}),
        (lines("{u} {v} 1 {t}"), {"time": 4}),
        (lines("{u};{v};1,0;{unix},5"), {"time": 4}),
    ],
)
def test_uncertain_columns_are_refused_until_they_are_named(read, text, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        read(edges=text, step="10min")
    assert links(read(edges=text, step="10min", **options)) == IN_STEPS


def test_steps_start_at_the_first_number_or_at_a_round_date(read):
    text = "source,target,time\n" + lines("{u},{v},{unix}")
    assert read(edges=text, step=600).times[0] == UNIX + 5
    assert read(edges=text, step=pd.Timedelta(hours=1)).times.tolist() == [pd.Timestamp("2023-11-14 22:00")]
    assert str(read(edges=text, step="1D", timezone="Asia/Tokyo").times[0]) == "2023-11-15 00:00:00+09:00"
    starts = {"month": "11-01", "1W": "11-13", "epiweek": "11-12", "quarter": "10-01", "2 years": "01-01"}
    assert {step: f"{read(edges=text, step=step).times[0]:%m-%d}" for step in starts} == starts
    for step in ("month", pd.offsets.MonthEnd()):
        months = read(edges="from,to,date\na,b,2024-01-31\nb,a,2024-04-01\n", step=step)
        assert (links(months), months.times.freq) == ({(0, "a", "b"): 1, (3, "b", "a"): 1}, "MS")


def test_times_on_a_clear_grid_need_no_step(read):
    assert read(edges="source,target,year\na,b,1990\nb,c,1992\na,c,1994\na,b,1995\n").n_steps == 6
    assert read(edges="source,target,date\na,b,2024-01-01\nb,c,2024-01-08\na,c,2024-01-22\n").n_steps == 4
    assert read(edges="source,target,step\na,b,7\n").times.tolist() == [7]
    runs = read(edges="source,target,step\na,b,0\na,b,1\nb,c,9\n", max_gap=2)
    assert [(len(run), run.n_nodes) for run in runs] == [(2, 3), (1, 3)]


def test_labels_stay_text_and_a_hashtag_is_no_comment(read):
    graph = read(edges="#py #c 1\n#c 007 2\n7 #py 3\n" + "x" * 300 + " NA 3\n")
    assert graph.nodes.tolist() == ["#c", "#py", "007", "7", "NA", "x" * 300]


def test_labels_that_look_the_same_are_one_node(read):
    text = "from,to,step\nNew\u00a0York,Rome,0\nRome,New York,1\n"
    assert read(edges=text).nodes.tolist() == ["New York", "Rome"]
    assert read(edges=text, nodes="id,kind\nRome,Old\nNew\u00a0York,old\nTotal,\n", targets="kind").n_nodes == 3
    assert all(word in read.notes for word in ("'Old' and 'old'", "'Total'"))


@pytest.mark.parametrize("other", ["O\u2019Hara-Lee", "O'Hara\u2013Lee", "O'Hara-Lee\u200b"])
def test_a_word_processor_makes_no_new_node(read, other):
    assert read(edges=f"from,to,step\n{other},O'Hara-Lee,0\n").nodes.tolist() == ["O'Hara-Lee"]


@pytest.mark.parametrize("other", ["Gyor", "**Győr**", "<b>Győr</b>&nbsp;", "\x1b[32mGyőr\x1b[0m"])
def test_a_label_with_stray_marks_is_reported(read, other):
    assert (read(edges=f"from,to,step\n{other},Győr,0\n").n_nodes, "differ only" in read.notes) == (2, True)


def test_a_user_and_an_item_with_one_id_are_never_merged_in_silence(read):
    rows = "1,1,0\n1,2,1\n2,1,1\n"
    with pytest.raises(ValueError, match="bipartite=True or bipartite=False"):
        read("userId,movieId,step\n" + rows)
    expected = {(0, "user 1", "item 1"): 1, (1, "user 1", "item 2"): 1, (1, "user 2", "item 1"): 1}
    assert links(read("user,item,step\n" + rows, bipartite=True)) == expected
    assert read("user,item,step\n" + rows, bipartite=False).n_nodes == 2
    assert read("user,item,step\n1,7,0\n").nodes.tolist() == [1, 7]
    assert (read(edges="buyer,shop,step\n" + rows).n_nodes, "bipartite=True" in read.notes) == (2, True)


def test_later_rows_may_be_unlike_the_first(read):
    early = "a,b,2024-01-01 10:00\n" * 6000
    graph = read(edges=f"from,to,time\n{early}{'é' * 20},{'é' * 21},2024/01/02 10:00\n", step="1D")
    assert links(graph) == {(0, "a", "b"): 6000, (1, "é" * 20, "é" * 21): 1}


def test_columns_by_position_and_dataframes_with_no_names(read):
    text = "1 2 0\n2 3 1\n1 3 2\n"
    with pytest.raises(ValueError, match=r"not certain .* time=3"):
        read(edges=text)
    assert links(read(edges=text, time=3)) == {(0, 1, 2): 1, (1, 2, 3): 1, (2, 1, 3): 1}
    assert links(read(edges=text, source=3, target="2", time="column 1")) == {(0, 0, 2): 1, (0, 2, 3): 1, (1, 1, 3): 1}
    assert links(read(edges=pd.DataFrame(EVENTS), step=600)) == IN_STEPS


@pytest.mark.parametrize(
    "nodes",
    [
        "id,role,age\n14,,50\n13,nurse,41\n12,doctor,\n11,nurse,30\n",
        "role;age;person\n;50;14\nnurse;41;13\ndoctor;;12\nnurse;30;11\n",
        pd.DataFrame({"role": [None, "nurse", "doctor", "nurse"], "age": [50, 41, None, 30]}, [14, 13, 12, 11]),
    ],
)
def test_a_table_of_nodes_gives_their_order_classes_and_attributes(read, nodes):
    graph = read(edges=lines("{u} {v} {t}"), step=600, nodes=nodes, targets="role")
    assert (graph.nodes.tolist(), graph.classes.tolist(), links(graph)) == (
        [14, 13, 12, 11],
        ["doctor", "nurse"],
        IN_STEPS,
    )
    assert_array_equal(graph.y[..., 0], [[np.nan, 1, 0, 1]] * 4)
    assert graph.y.strides[0] == 0
    assert_array_equal(graph.attributes["age"], [50, 41, np.nan, 30])
    assert graph.attributes.columns.tolist() == ["age"]


def test_nodes_with_no_header_numbers_as_targets_and_plain_labels(read):
    events = "from,to,step\nann,bob,0\n"
    graph = read(edges=events, nodes="cy\tB\nann\tA\nbob\tB\n", targets=2)
    assert (graph.nodes.tolist(), graph.y.ravel().tolist(), graph.attributes) == (["cy", "ann", "bob"], [1, 0, 1], None)
    graph = read(edges=events, nodes="name,score\nbob,0.5\nann,3\n", targets="score")
    assert (graph.y.ravel().tolist(), graph.classes) == ([0.5, 3], None)
    assert read(edges=events, nodes="bob\nann\ncy\n").nodes.tolist() == ["bob", "ann", "cy"]
    assert read(edges=events, nodes="bob\n#cy\nann\n").nodes.tolist() == ["bob", "#cy", "ann"]
    assert links(read(edges=lines("{u} {v} {t}"), step=600, nodes=range(20))) == IN_STEPS
    assert read(edges="from,to,step\n1,2,0\n", nodes=["2", "1"]).edges[0].tolist() == [[1], [0]]


def test_nodes_go_with_values_too(read):
    values = "date,site,kwh\n2024-01-01,a,1\n2024-01-01,b,2\n"
    graph = read(values, "from,to\nc,a\n", nodes="site,kind,area\nc,shop,5\nb,farm,6\na,shop,7\n", targets="kind")
    assert_array_equal(graph.x.ravel(), [np.nan, 2, 1])
    assert (graph.y.ravel().tolist(), graph.attributes["area"].tolist()) == ([1, 0, 1], [5, 6, 7])
    assert (graph.edges.tolist(), graph.present.all()) == ([[0], [2]], True)
    with pytest.raises(ValueError, match=r"x\.csv has the node 'b', which nodes= lacks"):
        read(values, nodes=["a", "c"])


@pytest.mark.parametrize(
    "events",
    [
        "1672531200\ta\tb\n1672531300\ta\tb\n1672790399\tb\ta\n",
        "started_at,start_station,end_station\n2023-01-01 08:00,a,b\n2023-01-01 09:30,a,b\n2023-01-03 23:59,b,a\n",
        "a b 2 2023-01-01\nb a 1 2023-01-03\n",
    ],
)
def test_events_fall_into_the_steps_of_the_values(read, events):
    values = "date,a,b\n2023-01-01,1,2\n2023-01-02,3,4\n2023-01-03,5,6\n"
    assert links(read(values, events)) == {(0, "a", "b"): 2, (2, "b", "a"): 1}
    assert links(read(values, events, step="2D")) == {(0, "a", "b"): 2, (1, "b", "a"): 1}
    assert read(values, events, edge_time="none").flat_edges.offsets is None


def test_winds_and_flows_are_values_when_they_are_named_so(read):
    assert read("time,station,u,v\n1,a,3,4\n1,b,5,6\n").features.tolist() == ["u", "v"]
    assert read("time,u,v\n1,0.5,4\n2,5,6\n").nodes.tolist() == ["u", "v"]
    assert read("time,node1,node2,node3\n1,3,4,5\n2,5,6,7\n").n_features == 1
    with pytest.raises(ValueError, match="name its two columns of nodes with source="):
        read("user_id,shop_id,timestamp\n1,7,10\n2,8,25\n", step=10)
    assert read("day,source,visits,target\n1,web,3,4\n1,app,5,6\n").features.tolist() == ["visits", "target"]
    with pytest.raises(ValueError, match="node='none'"):
        read("time,node1,node2\n1,3,4\n2,5,6\n")
    assert read("time,node1,node2\n1,3,4\n2,5,6\n", node="none").n_features == 1
    flows = "day,origin,destination,trips\n1,a,b,5\n1,b,a,7\n"
    assert read(flows, node=["origin", "destination"]).nodes.tolist() == ["a / b", "b / a"]
    assert (read(flows).n_features, "'trips'" in read.notes) == (0, True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lines("{u} {v} {t}"), {}, "no clear grid.*step=10"),
        (lines("{u} {v} {unix}"), {}, "no clear grid.*step='10s'"),
        (lines("{u} {v} {unix}"), {"step": "1ns"}, "would make 1,99.* steps"),
        (lines("{u} {v} {t}"), {"step": 1e-9}, "would make 1,99.* steps"),
        (lines("{u} {v} {t}"), {"step": 0}, "above 0"),
        (lines("{u} {v} {t}"), {"step": "soon"}, "not 'soon'"),
        (lines("{u} {v} {t}"), {"step": "month"}, "no dates"),
        ("from,to,time\na,b,45304.25\n", {"step": "1D"}, "time_format='spreadsheet'"),
        ("from,to,year\na,b,2001\na,b,2002\na,b,2003\n", {"step": "1D"}, "all fall in one step"),
        ("time,from,to,weight\n1,,b,2\n", {}, "Row 2 .* empty cell"),
        (lines("{u},{v},{date}"), {"step": 600}, "needs a unit"),
        (lines("{u} {v} {t}"), {"step": 600, "nodes": [11, 12]}, "Row 2 .* unknown node 13"),
        (lines("{u} {v} {t}"), {"step": 600, "nodes": [11, 11]}, "11 more than once"),
        (lines("{u} {v} {t}"), {"step": 600, "nodes": "11,a\n12,b\n11,c\n"}, "Rows 1 and 3 .* node 11"),
        (lines("{u} {v} {t}"), {"step": 600, "targets": "role"}, "given as nodes="),
        (lines("{u} {v} {t}"), {"time": 0}, "positions count from 1"),
        ("from,to,step\nAnn,bob,0\n", {"nodes": ["ann", "bob"]}, "Row 2 .* 'Ann'. Is it 'ann'"),
        ("from,to,step\na,b,0\na,,1\n", {}, "Row 3 .* empty cell"),
        ("from,to,step\na,b,0\na,b,\n", {}, "Row 3 .* nothing in column 'step'"),
        ("from,to,step,weight\na,b,0,1\na,b,1,-2\n", {}, "Row 3 .* weight -2.*weight='none'"),
        ("from,to,km\na,b,3\n", {}, "no column of times.*time="),
        ("from,to,step\n", {}, "no rows"),
        ("a b 3 1\nb c 1 5\nc a 2 2\n", {}, "not certain"),
    ],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(edges=text, **options)


def test_edges_that_may_have_times_are_never_taken_as_fixed(read):
    with pytest.raises(ValueError, match="edge_time=3"):
        read("step,a,b\n0,1,2\n1,3,4\n", "a,b,0\nb,a,1\n")
    with pytest.raises(ValueError, match=r"Row 3 .* unknown time 2023-01-09"):
        read("date,a,b\n2023-01-01,1,2\n2023-01-02,3,4\n", "from,to,on\na,b,2023-01-01\na,b,2023-01-09\n")
    with pytest.raises(ValueError, match="Give step="):  # January's events must not land in December's step
        read("date,a,b\n2022-12-31,1,2\n2023-01-31,3,4\n", "from,to,date\na,b,2023-01-15\n")
    with pytest.raises(ValueError, match="is a list of events"):
        read("time,src,dst\n1,4,5\n2,5,6\n", "from,to\n4,5\n")
