"""Small files in the layouts of the energy and traffic data, whose values tell where they came from."""

import numpy as np
import pandas as pd


def write_energy(folder):
    """Site s uses s + day / 100 kWh per square foot, from a Monday on. Day 3 has no rows, and day 5 reads 0."""
    (folder := folder / "enernoc_daily").mkdir()
    ids = np.arange(1, 25)
    sites = {"SITE_ID": ids, "INDUSTRY": np.where(ids % 2, "Mill", "School"), "SQ_FT": 10 * ids}
    pd.DataFrame(sites | {"LAT": 40, "LNG": ids**1.5 / 10}).to_csv(folder / "all_sites.csv", index=False)
    rows = [
        (site, pd.Timestamp("2024-01-01") + pd.Timedelta(days=day), 0 if day == 5 else 10 * site * (site + day / 100))
        for site in ids
        for day in range(35)
        if day != 3
    ]
    pd.DataFrame(rows, columns=["site_id", "date", "kwh"]).to_csv(folder / "daily_kwh.csv", index=False)


def write_traffic(folder):
    """Station s counts 100 s + r cars at reading r of two days, and lies at postmile -s.

    Station 8's first 10 minutes are imputed, and station 7 has no rows on the second day.
    """
    (folder := folder / "pems_i405").mkdir()
    ids = np.arange(1, 9)
    pd.DataFrame({"station": ids, "postmile_abs": -ids}).to_csv(folder / "stations.csv", index=False)
    rows = [
        (time, station, 100 * station + reading, 50 + station, 0 if station == 8 and reading < 2 else 100)
        for day in (1, 2)
        for reading, time in enumerate(pd.date_range(f"2024-01-0{day} 10:00", periods=32, freq="5min"))
        for station in ids
        if (day, station) != (2, 7)
    ]
    columns = ["timestamp", "station", "flow", "speed", "pct_observed"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "readings.csv", index=False)
