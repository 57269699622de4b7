"""Reading on the command line."""

import inspect
from dataclasses import fields

import pytest

import probgraph as pg
from probgraph.cli.inputs import load_graphs
from probgraph.cli.messages import in_options
from probgraph.cli.options import Data


def test_every_argument_is_an_option():
    assert {field.name for field in fields(Data)[1:]} == set(list(inspect.signature(pg.read).parameters)[1:])


def test_messages_name_the_options():
    message = "Give time=['YEAR', 'WEEK'], time_format='%y', step=600, edge_time= or coordinates=[2, 3]."
    expected = "Give --time 'YEAR,WEEK', --time-format '%y', --step 600, --edge-time or --coordinates 2,3."
    assert in_options(message) == expected


def test_a_list_of_events_as_data(saved, capsys):
    events, people = saved("e.tsv", "20\t1\t2\n40\t2\t1\n1300\t2\t3\n"), saved("n.tsv", "1\ta\n2\tb\n3\tb\n4\ta\n")
    [graph] = load_graphs(Data(str(events), step="10min", nodes=people, targets="2", directed=False))
    assert (graph.x.shape, graph.y[0].ravel().tolist()) == ((3, 4, 0), [0, 1, 1, 0])
    summary = "Read events in 3 steps (20 to 1220), 4 nodes in 2 classes, 4 timed edges; 1 empty step."
    assert summary in capsys.readouterr().err


def test_targets_never_vanish_from_a_forecast(saved):
    data = Data(str(saved("x.csv", "day,site,cases,tests\n1,a,1,2\n1,b,3,4\n")), targets="cases")
    with pytest.raises(ValueError, match="give --features cases"):
        load_graphs(data)
    assert load_graphs(data, predicts_targets=True)[0].y.ravel().tolist() == [1, 3]


def test_commas_part_columns_unless_a_column_has_them(saved):
    path = saved("x.tsv", "y\tm\tunit,geo\tv\n2024\t1\tPC,AA\t:\n2024\t2\tPC,AA\t3\n")
    [graph] = load_graphs(Data(str(path), time="y,m", time_format="%Y %m", node="unit,geo", missing=":,X"))
    assert (graph.nodes.tolist(), graph.times.freq) == (["PC,AA"], "MS")
