"""The result of a comparison, for a terminal, a spreadsheet or a browser."""

import base64
import html
import io
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from probgraph._core.atomic import replace_atomically
from probgraph._core.typing import StrPath
from probgraph.data.export import check_suffix, write_table

REPORT_SUFFIXES = (".html", ".csv", ".parquet")
_NOTE = (
    "Scores are on the test rows, as mean ± deviation over seeds. Settings were chosen on validation rows. "
    "Coverage is that of 90% intervals. 'worse' means that the gap in MSE to the best exceeds resampling noise."
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 78rem; padding: 0 1rem; color: #1c2430 }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d8dde4; text-align: left; white-space: nowrap }
td:last-child { white-space: normal; min-width: 14rem } img { max-width: 100% } summary { cursor: pointer }
"""


def _number(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.3f}" if 0.1 <= abs(value) < 1000 else f"{value:.4g}"


@dataclass(frozen=True, repr=False)
class Comparison:
    table: pd.DataFrame  # one row per model
    trials: pd.DataFrame  # one row per setting tried
    errors: pd.DataFrame  # each model's mean squared error at each test step, or at each test node
    title: str = "Comparison of models"
    note: str = _NOTE

    def _shown(self) -> pd.DataFrame:
        table = self.table

        def with_spread(name: str) -> list[str]:
            pairs = zip(table[name], table[f"{name}_std"], strict=True)
            return [
                _number(mean) + ("" if pd.isna(std) else f" ± {std:.3f}" if 0.1 <= mean < 1000 else f" ± {std:.2g}")
                for mean, std in pairs
            ]

        columns = {"Model": table.index, **{name.upper(): with_spread(name) for name in ("mse", "rmse", "mae")}}
        columns |= {
            f"Paper's {str(name)[6:].upper()}": table[name].map(_number) for name in table.filter(like="paper_")
        }
        columns |= {"Log-lik.": table["log_likelihood"].map(_number), "CRPS": table["crps"].map(_number)}
        columns["Coverage"] = table["coverage"].map("{:.1%}".format, na_action="ignore")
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
        """A report that needs no other file (.html), or `table` (.csv, .parquet)."""
        save_together([self], path)


def save_together(results: Sequence[Comparison], path: StrPath) -> None:
    if check_suffix(path, REPORT_SUFFIXES) != ".html":
        tables = pd.concat({result.title: result.table for result in results}, names=["study"]).reset_index()
        write_table(path, tables if len(results) > 1 else tables.drop(columns="study"))
        return
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{html.escape(results[0].title)}</title><style>{_STYLE}</style>"
    with replace_atomically(path) as partial:
        partial.write_text("\n".join([head, *(result._section() for result in results)]), encoding="utf-8")
