"""The result of a comparison, for a terminal, a spreadsheet, a browser or a paper."""

import base64
import html
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probgraph._core.atomic import replace_atomically
from probgraph._core.typing import StrPath
from probgraph.data.export import check_suffix, write_table
from probgraph.evaluation.markup import Block, Heading, Table, as_html, as_latex, as_markdown, as_text
from probgraph.evaluation.metrics import MSE, Metric

REPORT_SUFFIXES = (".html", ".md", ".tex", ".csv", ".parquet")
_BLANK = "n/a"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 78rem; padding: 0 1rem; color: #1c2430 }
div { overflow-x: auto; margin: 1.5rem 0 } td:last-child { white-space: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d8dde4; text-align: left; white-space: nowrap }
.number { text-align: right } h1 { font-size: 1.5rem } img { max-width: 100% } summary { cursor: pointer }
"""


def _numbers(values: pd.Series, number_format: str, blank: str = _BLANK) -> list[str]:
    return [blank if pd.isna(value) else format(value, number_format) for value in values]


def _table(columns: Sequence[tuple[str, Any, bool]]) -> Table:
    """From each column's heading, its texts, and whether they are numbers."""
    rows = zip(*([heading, *texts] for heading, texts, _ in columns), strict=True)
    return Table(list(map(list, rows)), [is_numeric for *_, is_numeric in columns])


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Printing it gives a report, with the best model first.

    Parameters
    ----------
    table : DataFrame
        One row per model, with its test scores, verdict and chosen settings.
    trials : DataFrame
        One row per setting tried, with its validation loss or why it failed.
    errors : DataFrame
        Each model's mean loss at each test step, or at each test node.
    title, note, description : str
        Shown with the table: what was predicted, what the measures mean, and the data and its split.
    metrics : sequence
        The measures in `table`. The first ranks the models.
    by_horizon : DataFrame, optional
        With several horizons, the test scores for each model and horizon.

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
    note: str = ""
    description: str = ""
    metrics: Sequence[Metric] = (MSE,)
    by_horizon: pd.DataFrame | None = None

    def _scores(self, table: pd.DataFrame) -> Table:
        columns: list[tuple[str, Any, bool]] = [("Model", table.index, False)]
        for metric in self.metrics:
            number_format = metric.number_format(table[metric.name])
            columns.append((metric.heading, _numbers(table[metric.name], number_format), True))
            if metric.has_std and table[metric.std_name].notna().any():
                columns.append(("±", _numbers(table[metric.std_name], number_format), True))
            if (published := table.get(f"paper_{metric.name}")) is not None:
                columns.append((f"Paper's {metric.heading}", _numbers(published, ".3f"), True))
        columns.append(("Fit, s", _numbers(table["fit_seconds"], ".2f"), True))
        return _table([*columns, ("Against best", table["versus_best"].astype(object).fillna("failed"), False)])

    def _horizons(self, models: pd.Index) -> list[Block]:
        if self.by_horizon is None or self.by_horizon.empty:
            return []
        columns: list[tuple[str, Any, bool]] = []
        places = models.get_indexer(self.by_horizon.index.get_level_values("model"))
        rows = self.by_horizon.iloc[np.lexsort([places, self.by_horizon.index.get_level_values("horizon").to_numpy()])]
        for level in ("horizon", "model"):
            columns.append((level.capitalize(), rows.index.get_level_values(level).astype(str), level == "horizon"))
        columns += [
            (item.heading, _numbers(rows[item.name], item.number_format(rows[item.name])), True)
            for item in self.metrics
        ]
        return [_table(columns)]

    def _blocks(self) -> list[Block]:
        ranking = self.metrics[0]
        table = self.table.sort_values(ranking.name, ascending=not ranking.higher_is_better, kind="stable")
        scores = self._scores(table)
        notes = [f"Models are ranked by their test {ranking.heading}. Settings were chosen without the test part."]
        if "±" in scores.rows[0]:
            notes.append("± is the deviation over seeds, which a model that ran once lacks.")
        if any(_BLANK in row for row in scores.rows):
            notes.append(f"{_BLANK} marks a figure that the model does not have.")
        notes += ["'worse' means that the gap to the best exceeds noise.", self.note]
        details = [
            f"{lead} {name}: {text}"
            for lead, column in [("Settings of", "settings"), ("Failures of", "failures")]
            for name, text in table[column].items()
            if text
        ]
        blocks = [self.description, scores, *self._horizons(table.index), " ".join(notes).strip(), *details]
        return [Heading(self.title), *filter(None, blocks)]

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._blocks()))

    def _section(self) -> str:
        """This result's part of an HTML page."""
        from probgraph import plots

        image = io.BytesIO()
        plots.comparison(self.table, self.errors).savefig(image, format="png", dpi=130)
        parts, encoded = list(map(as_html, self._blocks())), base64.b64encode(image.getvalue()).decode()
        parts.append(f'<img alt="Each model\'s test loss" src="data:image/png;base64,{encoded}">')
        if len(self.trials):
            trials = self.trials.dropna(axis=1, how="all").to_html(index=False, border=0, na_rep=_BLANK)
            parts.append(f"<details><summary>All {len(self.trials)} trials</summary><div>{trials}</div></details>")
        return "\n".join(parts)

    def save(self, path: StrPath) -> None:
        """Write the result to a file.

        Parameters
        ----------
        path : path
            Ending in .html, .md or .tex for a report that needs no other file, or in .csv or .parquet for `table`.
        """
        save_together([self], path)


def save_together(results: Sequence[Comparison], path: StrPath) -> None:
    """As `Comparison.save`, for several results in one file."""
    suffix = check_suffix(path, REPORT_SUFFIXES)
    if suffix in (".csv", ".parquet"):
        tables = pd.concat({result.title: result.table for result in results}, names=["study"]).reset_index()
        write_table(path, tables if len(results) > 1 else tables.drop(columns="study"))
        return
    if suffix == ".html":
        head = (
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        )
        head += f"<title>{html.escape(results[0].title)}</title><style>{_STYLE}</style>"
        parts = [head, *(result._section() for result in results)]
    else:
        render = as_markdown if suffix == ".md" else as_latex
        parts = [render(block) for result in results for block in result._blocks()]
    with replace_atomically(path) as partial:
        partial.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
