"""The result of a comparison, for a terminal, a spreadsheet or a browser."""

import base64
import html
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from probgraph._core.atomic import replace_atomically
from probgraph._core.typing import StrPath
from probgraph.data.export import check_suffix, write_table
from probgraph.evaluation.metrics import METRICS, format_number

REPORT_SUFFIXES = (".html", ".csv", ".parquet")
_NOTE = (
    "Scores are on the test rows, as mean ± deviation over seeds. Settings were chosen on validation rows. "
    "Coverage is that of 90% intervals. 'worse' means that the gap in MSE to the best exceeds noise."
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 78rem; padding: 0 1rem; color: #1c2430 }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d8dde4; text-align: left; white-space: nowrap }
td:last-child { white-space: normal; min-width: 14rem } img { max-width: 100% } summary { cursor: pointer }
"""


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Printing it gives a table.

    Parameters
    ----------
    table : DataFrame
        One row per model, with its test scores, verdict and chosen settings.
    trials : DataFrame
        One row per setting tried, with its validation MSE or why it failed.
    errors : DataFrame
        Each model's mean squared error at each test step, or at each test node.
    title, note : str
        Shown with the table.

    Examples
    --------
    >>> result = pg.evaluation.compare(pg.datasets.simulate_outbreak(8, 40), [])
    >>> result.errors.shape  # three test steps with a target, and four baselines
    (3, 4)
    """

    table: pd.DataFrame
    trials: pd.DataFrame
    errors: pd.DataFrame
    title: str = "Comparison of models"
    note: str = _NOTE

    def _shown(self) -> pd.DataFrame:
        """`table` as text, under a reader's headings."""
        table = self.table
        columns: dict[str, Any] = {"Model": table.index}
        for metric in METRICS:
            deviations = table[metric.std_name] if metric.has_std else [math.nan] * len(table)
            columns[metric.heading] = list(map(metric.format, table[metric.name], deviations))
            if (published := f"paper_{metric.name}") in table:
                columns[f"Paper's {metric.heading}"] = table[published].map(format_number)
        columns["Fit, s"] = table["fit_seconds"].map("{:.2f}".format, na_action="ignore")
        columns |= {"Against best": table["versus_best"], "Settings": table["settings"]}
        return pd.DataFrame(columns, table.index).astype(object).fillna("")

    def __repr__(self) -> str:
        shown = self._shown()
        notes = [
            f"{name}: {text}"
            for column in ("settings", "failures")
            for name, text in self.table[column].items()
            if text
        ]
        return "\n".join([self.title, "", shown.drop(columns="Settings").to_string(index=False), "", *notes, self.note])

    def _section(self) -> str:
        """This result's part of an HTML page."""
        from probgraph import plots

        image = io.BytesIO()
        plots.comparison(self.table, self.errors).savefig(image, format="png", dpi=130)
        failures = [html.escape(f"{name}: {text}") for name, text in self.table["failures"].items() if text]
        trials = self.trials.to_html(index=False, border=0, na_rep="")
        return f"""<h1>{html.escape(self.title)}</h1><p>{html.escape(self.note)}</p>
<div>{self._shown().to_html(index=False, border=0)}</div><p>{"<br>".join(failures)}</p>
<img alt="Each model's test error" src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">
<details><summary>All {len(self.trials)} trials</summary><div>{trials}</div></details>"""

    def save(self, path: StrPath) -> None:
        """Write the result to a file.

        Parameters
        ----------
        path : path
            Ending in .html for a report that needs no other file, or in .csv or .parquet for `table`.
        """
        save_together([self], path)


def save_together(results: Sequence[Comparison], path: StrPath) -> None:
    """As `Comparison.save`, for several results in one file."""
    if check_suffix(path, REPORT_SUFFIXES) != ".html":
        tables = pd.concat({result.title: result.table for result in results}, names=["study"]).reset_index()
        write_table(path, tables if len(results) > 1 else tables.drop(columns="study"))
        return
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{html.escape(results[0].title)}</title><style>{_STYLE}</style>"
    with replace_atomically(path) as partial:
        partial.write_text("\n".join([head, *(result._section() for result in results)]), encoding="utf-8")
