"""Times in every spelling, on every calendar."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import probgraph as pg
from probgraph.data.timeline import Clock, following

pytestmark = pytest.mark.filterwarnings("ignore::probgraph.reading.ReadingNote")


def epiweek(sunday):
    """By the CDC's definition: a week belongs to the year of its Wednesday."""
    wednesday = sunday + pd.Timedelta(days=3)
    return wednesday.year, (wednesday.day_of_year - 1) // 7 + 1


def unix(factor):
    return lambda time: str(int(time.timestamp()) * factor)


# Each spelling is a column's name, and a format or a function. A name with commas is several columns.
INSTANTS = [
    *[("time", form) for form in ("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p")],
    *[("time", form) for form in ("%Y%m%d%H%M", "%Y%m%d%H%M%S", "%d %b %Y %H:%M", "%Y/%m/%d %H:%M:%S", unix(1))],
    ("timestamp", unix(1000)),
    ("date,time", "%d.%m.%Y,%H:%M"),
    ("year,month,day,hour,minute", "%Y,%m,%d,%H,%M"),
]
DAYS = [
    *[("date", form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y-%m-%d", "%d-%m-%y")],
    *[("date", form) for form in ("%Y%m%d", "%y%m%d", "%Y%j", "%d-%b-%y", "%d %B %Y", "%d.%m.%y", "%G-W%V-%u")],
    ("date", lambda time: str((time - pd.Timestamp("1899-12-30")).days)),
    *[("date", form) for form in ("%d%m%Y", "%d%m%y", "%m%d%Y")],
    ("day", unix(1)),
    ("Year,Month,Day", "%Y,%b,%d"),
    ("year,doy", "%Y,%j"),
]
QUARTERS = ["{0}Q{1}", "{0}-Q{1}", "Q{1} {0}", "{0}{1}", "{0}.{1}"]
SPELLINGS = {
    "5min": INSTANTS,
    "h": [*INSTANTS, ("date", "%Y%m%d%H"), ("date,hour", "%Y-%m-%d,%H")],
    "6h": INSTANTS,
    **dict.fromkeys(["D", "3D", "B", "W-SAT", "2W-TUE", "ME", "BME", "QE"], DAYS),
    "W-MON": [*DAYS, ("week", "%G-W%V"), ("week", "%G%V"), ("year_week", "%G-%V"), ("YEAR,WEEK", "%G,%V")],
    "W-SUN": [
        ("epiweek", lambda time: "{}{:02}".format(*epiweek(time))),
        ("MMWR Year,MMWR Week", lambda time: "{},{}".format(*epiweek(time))),
    ],
    "MS": [*DAYS, *[("month", form) for form in ("%Y-%m", "%Y%m", "%YM%m", "%b-%y", "%B %Y", "%Y.%m", "%m/%Y")]],
    "QS": [*DAYS, *[("quarter", lambda time, form=form: form.format(time.year, time.quarter)) for form in QUARTERS]],
    "YS": [*DAYS, ("period", lambda time: f"{time.year}/{(time.year + 1) % 100:02}")],
}


def table(name, spelling, times):
    cells = [time.strftime(spelling) if isinstance(spelling, str) else spelling(time) for time in times]
    rows = [[*cell.split(","), number] for number, cell in enumerate(cells)]
    return pd.DataFrame(rows, columns=[*name.split(","), "a"])


@pytest.mark.parametrize("freq", SPELLINGS)
def test_a_grid_in_any_spelling_is_read_as_itself_or_refused(tmp_path, freq):
    random = np.random.default_rng(list(freq.encode()))
    n_read = 0
    for name, spelling in SPELLINGS[freq]:
        start = pd.Timestamp("1975-01-01") + pd.Timedelta(days=random.integers(20 * 365))
        whole = pd.date_range(start, periods=random.integers(12, 30 if freq == "YS" else 80) + 3, freq=freq)
        grid, ahead = whole[:-3], whole[-3:]
        gaps = random.choice(np.arange(1, len(grid) - 1), random.integers(3), replace=False)
        rows = table(name, spelling, grid).drop(gaps)
        rows.sample(frac=1, random_state=random).to_csv(tmp_path / "x.csv", index=False)
        try:
            graph = pg.read(tmp_path / "x.csv")
        except ValueError as error:
            assert "time_format=" in str(error) or "dayfirst=" in str(error)  # noqa: PT017
            if not isinstance(spelling, str):
                continue
            graph = pg.read(tmp_path / "x.csv", time_format=spelling.replace(",", " "))  # which must settle it
        n_read += 1
        assert graph.times.tolist() == grid.tolist(), rows.head()
        assert_array_equal(graph.x.ravel(), rows["a"].reindex(range(len(grid))))
        assert following(graph[-1:].times, 3, 0).tolist() == ahead.tolist()
    assert n_read >= (0.3 if freq == "YS" else 0.7) * len(SPELLINGS[freq])


def column(name, cells):
    return f"{name},a\n" + "".join(f"{cell},{number}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize("zone", ["Europe/London", "America/Sao_Paulo"])
@pytest.mark.parametrize("freq", ["h", "D", "B", "MS"])
def test_clock_changes(read, zone, freq):
    if freq == "h":
        grid = pd.date_range("2017-10-14", "2017-10-31", freq="h", tz=zone)
    else:
        grid = pd.date_range("2017-01-01 08:00", "2018-01-01", freq=freq).tz_localize(zone)
    wall = grid.tz_localize(None)
    assert read(column("time", grid)).times.tolist() == (grid if freq == "h" else wall).tolist()
    for cells in (grid, wall, grid.tz_convert("UTC")):
        graph = read(column("time", cells), timezone=zone)
        assert (graph.times.tolist(), graph.x.ravel().tolist()) == (grid.tolist(), list(range(len(grid))))
    assert following(graph[:2].times, len(grid) - 2, 0).tolist() == grid[2:].tolist()
    assert read(column("time", grid.tz_convert("UTC"))).n_steps == len(grid)


def test_an_hour_that_comes_twice_or_never_names_the_zone(read):
    with pytest.raises(ValueError, match=r"Rows 3 and 4 .* timezone="):
        read(column("time", [f"2023-10-29 0{hour}:00" for hour in (1, 2, 2, 3)]))
    with pytest.raises(ValueError, match=r"Row 3 .* Europe/Berlin skip"):
        read(column("time", [f"2023-03-26 0{hour}:00" for hour in (1, 2, 3)]), timezone="Europe/Berlin")
    with pytest.raises(ValueError, match="no time zone 'Mars'"):
        read(column("time", [1]), timezone="Mars")
    local = pd.date_range("2023-03-25", periods=12, freq="6h").tz_localize("Europe/Berlin")
    assert read(pd.DataFrame({"time": local, "a": 1})).times.tolist() == local.tolist()


def test_hours_and_days_that_drift(read):
    random = np.random.default_rng(0)
    days, months = pd.date_range("2024-01-01", periods=40), pd.date_range("2020-01-01", periods=30, freq="MS")
    for grid, low, high, unit in [
        (days, 360, 1200, "min"),
        (days, -9, 9, "min"),
        (months, 0, 26, "D"),
        (months, -2, 3, "D"),
    ]:
        graph = read(column("date", grid + pd.to_timedelta(random.integers(low, high, len(grid)), unit)))
        assert (graph.times.tolist(), graph.x.ravel().tolist()) == (grid.tolist(), list(range(len(grid))))
        assert "drift" in read.notes
    rows = [(day + pd.Timedelta(hours=hour), site, 1) for day in days for site, hour in [("a", 8), ("b", 9)]]
    assert read(pd.DataFrame(rows, columns=["time", "site", "v"])).times.tolist() == days.tolist()


def test_a_stray_time_is_named_and_step_settles_it(read):
    hours = pd.date_range("2024-01-01", periods=8, freq="h")
    text = column("time", [*hours, "2024-01-01 03:15:00"])
    with pytest.raises(ValueError, match=r"Row 10 .* 03:15:00.*step="):
        read(text)
    for rule, value in [(None, 5.5), ("sum", 11), ("last", 8)]:
        assert read(text, step="1h", aggregate=rule).x.ravel().tolist() == [0, 1, 2, value, 4, 5, 6, 7]
    with pytest.raises(ValueError, match=r"Rows 2 and 10 .* duplicates"):
        read(column("time", [*hours, hours[0]]), step="1h")


def test_jitter_goes_to_the_nearest_step_and_finer_times_to_the_one_they_are_in(read):
    hours = pd.date_range("2024-01-01", periods=6, freq="h")
    graph = read(column("time", hours + pd.to_timedelta([-3, 2, -60, -1, 0, 40], "s")), step="1h")
    assert (graph.times.tolist(), graph.x.ravel().tolist()) == (hours.tolist(), list(range(6)))
    quarters = pd.date_range("2024-01-01", periods=8, freq="15min")
    assert read(column("time", quarters), step="1h").x.ravel().tolist() == [1.5, 5.5]
    assert read(column("t", [0, 0.1, 0.2, 0.3]), step=0.1).x.ravel().tolist() == [0, 1, 2, 3]
    log = "time,sensor,v\n" + "".join(f"{7 * row},{row % 2 + 1},{row}\n" for row in range(8))
    with pytest.raises(ValueError, match="node='sensor' or node='none'"):
        read(log, step=28)
    assert read(log, step=28, node="sensor", aggregate="sum").x[..., 0].tolist() == [[2, 4], [10, 12]]


def test_a_season_of_weeks_keeps_its_order(read):
    weeks = [(2025, week) for week in range(40, 54)] + [(2026, week) for week in range(1, 10)]
    text = column("YEAR,WEEK", [f"{year},{week}" for year, week in weeks])
    graph = read(text)  # only US weeks have a 53rd in 2025
    assert (graph.x.ravel().tolist(), graph.times[0]) == (list(range(23)), pd.Timestamp("2025-09-28"))
    with pytest.raises(ValueError, match=r"time=\['YEAR', 'WEEK'\]"):
        read(text, time="WEEK")
    with pytest.raises(ValueError, match="from 40 round to 9"):
        read(column("week", [week for _, week in weeks]))
    assert read(column("week", range(202401, 202413))).times.freq == "W-MON"
    assert read(column("week", ["202401"]), time_format="epiweek").times[0] == pd.Timestamp("2023-12-31")


def test_two_digit_years_lie_in_the_past_and_in_order(read):
    this_year = datetime.date.today().year
    for years in (range(1950, this_year + 1), range(this_year - 103, this_year - 95)):
        text = column("date", [f"15/06/{year % 100:02}" for year in years])
        for options in ({"dayfirst": True}, {"time_format": "%d/%m/%y"}):
            assert read(text, **options).times.year.tolist() == list(years)
    january = column("date", [f"24-01-{day:02}" for day in range(1, 21)])
    with pytest.raises(ValueError, match="time_format='%y-%m-%d'"):
        read(january)
    assert read(january, time_format="%y-%m-%d").times.freq == "D"


@pytest.mark.parametrize("name", ["date", "time"])
@pytest.mark.parametrize(("form", "freq"), [("%y%m%d", "D"), ("%d%m%y", "D"), ("%Y%j", "D"), ("%Y.%m", "MS")])
def test_digits_that_spell_dates_in_a_rare_form_need_that_form(read, name, form, freq):
    grid = pd.date_range("2019-11-01", periods=70, freq=freq)
    with pytest.raises(ValueError, match="time_format="):
        read(column(name, grid.strftime(form)))
    assert read(column(name, grid.strftime(form)), time_format=form).times.tolist() == grid.tolist()


def test_counts_that_pass_through_the_digits_of_dates_stay_counts(read):
    for name, numbers in [("step", range(200101, 200110)), ("time", range(201990, 202120)), ("t", range(20151, 20155))]:
        assert read(column(name, numbers)).times.tolist() == list(numbers)
    assert read(column("time", [202401, 202402]), time_format="number").times.tolist() == [202401, 202402]
    assert read(column("time", [2015.0, 2015.25, 2015.5])).times.tolist() == [2015.0, 2015.25, 2015.5]
    assert read(column("day", ["2024_31_01", "2024_01_02"]), time_format="%Y_%d_%m").times.freq == "D"


@pytest.mark.parametrize("worked", ["Mon Tue Wed Thu Fri", "Sun Mon Tue Wed Thu", "Mon Wed Fri"])
def test_working_days_keep_their_phase_and_go_on(read, worked):
    days = pd.bdate_range("2024-01-01", periods=40, freq="C", weekmask=worked)
    graph = read(column("date", days[:30].delete(7)))  # a holiday is a missing step
    assert graph.times.tolist() == days[:30].tolist()
    for times in (graph[-2:].times, pd.DatetimeIndex(days[:30].tolist())):
        assert following(times, 10, 0).tolist() == days[30:].tolist()
    assert Clock.of(graph.times, graph.origin).position(days[33:34]) == 33


def test_a_late_day_of_the_month_survives_february(read):
    graph = read(column("date", ["2023-12-30", "2024-01-30", "2024-02-29"]))
    assert following(graph.times, 1, 0).tolist() == [pd.Timestamp("2024-03-30")]
