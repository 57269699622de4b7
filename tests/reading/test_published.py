"""The shapes of files that publishers ship, with invented values."""

import bz2
import calendar
import gzip
import io
import lzma
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.oracles.models import adjacency

WIDE = "date,501,502,503\n2023-01-01,1,2,3\n2023-01-02,4,5,6\n"


def zipped(*texts):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"{number}.csv", text)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"), [("gz", gzip.compress), ("bz2", bz2.compress), ("XZ", lzma.compress), ("zip", zipped)]
)
def test_packed_files(read, saved, suffix, pack):
    packed = pack(WIDE.encode())
    assert read(saved(f"x.csv.{suffix}", packed)).x.ravel().tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(ValueError, match="is damaged"):
        read(saved(f"x.csv.{suffix}", packed[:-30]))


def test_a_file_that_expands_without_bound_is_refused_in_little_memory(read, saved):
    bomb = saved("x.csv.gz", gzip.compress(b"1,1\n" * 2**18) * 10_000)  # 10 GB
    tracemalloc.start()
    with pytest.raises(ValueError, match="expands more than 100-fold"):
        read(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_files_that_cannot_be_read_name_the_true_cause(read, saved):
    for path, message in [
        (saved("x.zip", zipped(WIDE, WIDE)), "holds 2 files"),
        (saved("x.tar.gz", b""), "a .tar file"),
        (saved("x.xlsx", WIDE), "not a .xlsx file"),
        (saved("y.xlsx", zipped(WIDE)), "not a workbook"),
        (saved("x.dat", gzip.compress(WIDE.encode())), r"end its name in \.gz"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(path)


def test_a_workbook_with_a_title_notes_and_another_sheet(read, tmp_path):
    days = pd.date_range("2023-01-01", periods=2)
    rows = [["Visits"], [], ["date", "007", "b"], [days[0], 1.5, 2], [days[1], None, 1234], [], ["Source: us, 2024"]]
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        for name in ("Visits", "Other"):
            pd.DataFrame([[*row, None, None, None][:3] for row in rows]).to_excel(
                book, sheet_name=name, header=False, index=False
            )
    graph = read(tmp_path / "x.xlsx")
    assert (graph.nodes.tolist(), graph.times.tolist()) == (["007", "b"], days.tolist())
    assert_array_equal(graph.x.ravel(), [1.5, 2, np.nan, 1234])
    assert all(word in read.notes for word in ("2 sheets", "title", "notes"))


@pytest.mark.parametrize(
    "text",
    [
        'Line,Area,2001,2002\n7,Ash,1,2\n7,Birch,3,4\n"Note: invented."\n"Issued in spring"\n',
        "Area,2001,2002\nAsh,1,2\nBirch,3,4\n,,\nSource: our office,,\n1/ Revised,,\n",
        "Unit,kWh,\nCountry,DE,\nyear,Ash,Birch\n2001,1,3\n2002,2,4\n",
        "# made up\nyear Ash Birch\n2001  1  3\n2002  2  4\n",
        "Name,2001 [YR2001],2002 [YR2002]\nAsh,1,2\nBirch,3,4\n",
        "```csv\nyear,Ash,Birch\n2001,1,3\n2002,2,4\n```\n",
    ],
)
def test_notes_and_spaces(read, text):
    graph = read(text)
    assert (graph.nodes.tolist(), graph.x[..., 0].tolist()) == (["Ash", "Birch"], [[1, 3], [2, 4]])


def test_a_very_wide_table_gives_no_warning(read):
    graph = read(pd.DataFrame(np.ones((2, 150)), pd.date_range("2024", periods=2, name="date")).to_csv())
    assert (graph.x.shape, read.notes) == ((2, 150, 1), "")


def test_rows_that_only_look_like_notes_are_kept(read):
    assert read("month,a\nJan 2024,1\nFeb 2024,\n").n_steps == 2
    assert read("name,2001,2002\nAsh,1,2\n% positive,3,4\nIsle of Man,,\n").n_nodes == 3


def test_nodes_named_by_several_columns(read):
    graph = read(
        "Province/State,Country/Region,Lat,1/13/21,1/14/21\n,Arland,4.5,0,1\nNorth,Bo,4.5,2,3\nSouth,Bo,1.5,4,5\n,Ce,1,6,7\n"
    )
    assert graph.nodes.tolist() == ["Arland", "Ce", "North / Bo", "South / Bo"]
    assert graph.x[0, :, 0].tolist() == [0, 6, 2, 4]
    rows = "".join(
        f"{week},{region},{age},weekly,{week}\n" for week in (1, 2) for region in "ab" for age in ("old", "young")
    )
    text = "week,region,age,kind,cases\n" + rows
    assert read(text).nodes.tolist() == ["a / old", "a / young", "b / old", "b / young"]
    assert read(text, node="region", aggregate="sum").x[..., 0].tolist() == [[2, 2], [4, 4]]
    with pytest.raises(ValueError, match=r"Rows 2 and 3 .* differ in 'age'"):
        read(text, node="region")
    with pytest.raises(ValueError, match=r"Rows 3 and 4 .* differ in 'status'"):
        read("day,site,status,v\n1,a,ok,1\n2,a,ok,2\n2,a,revised,2\n3,a,ok,3\n4,a,ok,3\n")


def test_further_marks_for_missing_values(read):
    text = "unit,geo\\time\t2011 \t2012 \nPC,AA\t: \t12 b\nPC,BB\t: c\t-999 \n"
    with pytest.raises(ValueError, match=r"Row 2 .* ':' in column '2011'.*missing="):
        read(text)
    assert_array_equal(read(text, missing=[":", -999]).x[..., 0], [[np.nan, np.nan], [12, np.nan]])
    assert "letters" in read.notes
    assert_array_equal(read("day,a,b\n1,X,-9.0\n2,X,3\n", missing=["X", -9]).x.ravel(), [np.nan] * 3 + [3])


@pytest.mark.parametrize("edges", ["501 502\n502 503\n", "501,501,0.0\n501,502,812.5\n502,502,0.0\n502,503,430.0\n"])
def test_lists_with_no_header(read, edges):
    assert read(WIDE, edges).edges.tolist() == [[0, 1], [1, 2]]


def test_a_short_list_of_numbered_nodes_is_no_matrix(read):
    assert read("day,0,1,2,3\n1,5,6,7,8\n", "0,1,2\n1,2,1\n2,0,1\n3,0,2\n").edges.tolist() == [
        [0, 1, 2, 3],
        [1, 2, 0, 0],
    ]


@pytest.mark.parametrize("edges", ["0,2,0\n0,0,0.5\n0,0,0\n", "502 0 0.5 0\n503 0 0 0\n501 2 0 0\n"])
def test_matrices_with_no_header(read, edges):
    assert_array_equal(adjacency(read(WIDE, edges), True)[0].T, [[0, 2, 0], [0, 0, 0.5], [0, 0, 0]])


def test_coordinates_with_no_header(read):
    # This far north, a degree east is nearer than half a degree south.
    for form in ("{},{},{}\n", "{0},{2},{1}\n"):
        text = "".join(form.format(*row) for row in [(501, 80.5, 120.5), (502, 80.5, 121.5), (503, 80.1, 120.5)])
        assert read(WIDE, text, neighbours=1).edges[:, 0].tolist() == [1, 0]
    text = "501,80.5,20.5\n502,80.5,21.5\n503,80.1,20.5\n"
    with pytest.raises(ValueError, match=r"which column is the latitude.*coordinates="):
        read(WIDE, text, neighbours=1)
    assert read(WIDE, text, neighbours=1, coordinates=[2, 3]).edges[:, 0].tolist() == [2, 0]


@pytest.mark.parametrize("header", ["ID,IL,IN", "City,Suburb,Farm"])
def test_a_node_with_the_name_of_a_column_of_labels_stays_a_node(read, header):
    graph = read(f"date,{header}\n2024-01-01,0,2,3\n2024-01-02,0,5,6\n2024-01-03,1,5,6\n")
    assert (graph.nodes.tolist(), "node=" in read.notes) == (header.split(","), True)


def test_what_is_left_out_or_may_be_a_slip_is_reported(read):
    read(
        "date,site,v,as_of\n2024-01-01,North,1,2024-02-01\n2024-01-02,NORTH,2,2024-02-01\n",
        "from,to,type\nNorth,North,x\n",
    )
    assert all(word in read.notes for word in ("'as_of'", "'type'", "'NORTH' and 'North'"))
    read("day,station,v\n1,7,1\n1,8,2\n")
    assert "numbers in 'station'" in read.notes
    read("day,site_id,v\n1,7,1\n1,8,2\n", "from,to\n7,8\n")
    assert not read.notes


def test_covariates_go_on_past_the_last_value(read):
    text = "day,shop,sales,holiday,price\n1,a,5,0,2\n1,b,6,0,3\n2,a,7,1,2\n3,a,,0,4\n3,b,,0,5\n"
    for graph in (read(text, covariates=["holiday", "price"]), *read(text, covariates=["holiday", "price"], max_gap=0)):
        assert (graph.features.tolist(), graph.covariate_names.tolist()) == (["sales"], ["holiday", "price"])
        assert_array_equal(graph.x[..., 0], [[5, 6], [7, np.nan], [np.nan, np.nan]])
        assert_array_equal(graph.covariates, [[[0, 2], [0, 3]], [[1, 2], [1, np.nan]], [[0, 4], [0, 5]]])
    graph = read("day,a,b,holiday\n1,5,6,true\n2,,,false\n", covariates="holiday")
    assert (graph.nodes.tolist(), graph.covariates[..., 0].tolist()) == (["a", "b"], [[1, 1], [0, 0]])


@pytest.mark.parametrize(
    "title",
    [
        "Cases, deaths, and tests\n",
        "Cases, by a, b, c, and d\n",
        "Mean, all, 1901 on\nUnit: F\n",
        "Details,,Values\n",
        "lat,lon,height\n52.5,13.4,38\n\n",
    ],
)
def test_a_title_with_commas_is_no_header(read, title):
    assert read(title + "date,a,b\n2023-01-01,1.5,2\n2023-01-02,4,5\n").x.ravel().tolist() == [1.5, 2, 4, 5]
    assert "title" in read.notes


def test_header_settles_what_no_rule_can(read):
    text = "Title,GDP\nKey,ABMI\nJahr,Wert\n2020,5\n2021,6\n"
    with pytest.raises(ValueError, match=r"'Title', 'GDP'.*header="):
        read(text)
    assert read(text, header=3, time="Jahr").x.ravel().tolist() == [5, 6]
    text = "2021-01-20,400,N,55\n2021-01-21,400,N,56\n"
    with pytest.raises(ValueError, match="header='none'"):  # or the first row would be lost
        read(text, time=1, node=2, features=4)
    assert read(text, header="none", node=2, features=4).x.ravel().tolist() == [55, 56]
    with pytest.raises(ValueError, match="counted from 1"):  # pandas means the first row by it
        read(text, header=0)
    assert read("# date,a\n2021-01-20,7\n").nodes.tolist() == ["a"]


@pytest.mark.parametrize(
    ("header", "row", "features"),
    [
        ("LAST UPDATE,geo,TIME_PERIOD,VALUE,FLAG", "14/03/24 23:00:00,{node},{year},1,", ["VALUE"]),
        ("year,Kreis_id,cases", "{year},{code},1", ["cases"]),
        ("year,name_en,iso,cases", "{year},{node},{node}X,1", ["cases"]),
        ("year,fips,county,cases", "{year},{blank},{node},1", ["cases"]),
    ],
)
def test_long_tables_with_spare_columns(read, header, row, features):
    nodes = [{"node": "AT", "code": 1001, "blank": 7}, {"node": "BE", "code": 1002, "blank": ""}]
    graph = read("\n".join([header, *(row.format(year=year, **node) for year in (2020, 2021) for node in nodes)]))
    assert (graph.times.tolist(), graph.n_nodes, graph.features.tolist()) == ([2020, 2021], 2, features)


def test_flags_that_begin_after_the_first_rows_are_no_feature(read):
    rows = "".join(f"{step},a,1,{'p' * (step > 1100)}\n" for step in range(1200))
    assert read("step,site,v,flag\n" + rows).features.tolist() == ["v"]


def test_a_time_of_day_joins_its_date_only_if_it_is_the_clock(read):
    assert read("year,month,day,time,a\n2021,1,2,09:00,1\n2021,1,2,10:00,2\n").times.hour.tolist() == [9, 10]
    assert read("date,sunrise,a\n2021-01-02,7:50,1\n2021-01-03,7:49,2\n").times.hour.tolist() == [0, 0]


def test_exports_from_spreadsheets(read):
    graph = read("Datum;Uhrzeit;a;b\n13.01.2021;23:00;12,5%;3,00 €\n13.01.2021;24:00;7 %;1.204,00 €\n")
    assert (graph.times[1], graph.x.ravel().tolist()) == (pd.Timestamp("2021-01-14"), [12.5, 3, 7, 1204])
    graph = read("Unnamed: 0,date,year,weekday,a\n0,2021-01-13,2021,3,-9999\n1,2021-01-14,2021,4,5\n")
    assert (graph.nodes.tolist(), "missing=-9999" in read.notes) == (["a"], True)


@pytest.mark.parametrize(
    ("text", "message", "options", "shape"),
    [
        ("Datum\ta\n13.01.2021\t1.234\n", "decimal=", {"decimal": ","}, (1, 1)),
        ("Tag,501,502\n1,5,6\n2,7,8\n3,1,2\n", "time='Tag' or node='Tag'", {"time": "Tag"}, (3, 2)),
        ("period,a\n2020-3,1\n2020-4,1\n2021-1,1\n2021-2,1\n", "quarter", {"time_format": "quarter"}, (4, 1)),
        ("Area,Y1961,Y1962\nAsh,1,2\n", "time_format='Y%Y'", {"time_format": "Y%Y"}, (2, 1)),
        (
            f"Year,{','.join(calendar.month_abbr[1:])}\n1880{',1' * 12}\n",
            "which are times.*node='none'",
            {"node": "none"},
            (1, 12),
        ),
        (
            "as_of,date,site,v\n2024-02-01,2024-01-01,a,1\n2024-02-08,2024-01-01,a,2\n",
            "differ in 'as_of'.*revise.*aggregate='last'",
            {"aggregate": "last"},
            (1, 1),
        ),
    ],
)
def test_the_option_that_an_error_names_settles_it(read, text, message, options, shape):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **options).x.shape[:2] == shape
