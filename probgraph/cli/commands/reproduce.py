"""`probgraph reproduce`."""

from typing import Annotated

import typer

import probgraph as pg
from probgraph.cli.options import Plot, Report, Searching

Study = Annotated[
    str, typer.Argument(help="chickenpox, tennis, pedalme, wikimaths, synthetic, energy, traffic or sensitivity.")
]


def reproduce(name: Study, searching: Searching, out: Report = None, plot: Plot = None) -> None:
    """Run an experiment of the HMM4G or DIAN paper, and print it beside the published figures."""
    from probgraph.cli.outputs import check_outputs, report_comparisons
    from probgraph.evaluation.report import REPORT_SUFFIXES

    check_outputs(None, None, out, REPORT_SUFFIXES, plot)
    report_comparisons(pg.evaluation.reproduce(name, **searching.given()), out, plot)
