"""`probgraph monitor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import probgraph as pg
from probgraph.cli.messages import counted
from probgraph.cli.options import Data, out_option

if TYPE_CHECKING:
    import pandas as pd

_MOST_SHOWN = 20


def monitor(
    data: Data,
    model: Annotated[Path, typer.Option("--model", "-m", help="A saved model or stream, to begin from.")],
    out: Annotated[Path, out_option("The .csv file that gathers the alerts.")] = Path("alerts.csv"),
    state: Annotated[
        Path | None,
        typer.Option(help="Where the monitor keeps its place between runs.", show_default="beside --out, as .state"),
    ] = None,
    below: Annotated[float, typer.Option(help="The highest tail probability that is an alert.")] = 0.001,
) -> None:
    """Raise alerts on the rows that earlier runs have not seen. It is safe to run from cron, and to interrupt."""
    from filelock import FileLock, Timeout

    from probgraph.cli.inputs import load_graphs
    from probgraph.cli.outputs import check_outputs, print_anomalies

    state = (state or out.with_suffix(".state")).expanduser()
    check_outputs(data, model, out, [".csv"])
    check_outputs(data, out, state, [])
    try:
        with FileLock(state.with_name(f".{state.name}.lock"), timeout=0):
            stream, graphs = _resumed(model, state), load_graphs(data)
            first_step, tables = stream.step, [stream.monitor(graph, below) for graph in graphs]
            # The alerts go first. A run that stops between the two is repeated, and finds its alerts there.
            alerts = _add_alerts(out.expanduser(), tables)
            stream.save(state)
    except Timeout:
        raise ValueError(f"Another monitor is using {state}. Its next run will take these rows.") from None
    if stream.step == first_step:
        typer.echo("No row is later than those already seen.")
        return
    typer.echo(f"{counted(len(alerts), 'new alert')} in {out}. The state is in {state}.")
    if len(alerts):
        print_anomalies(pg.incidents(alerts, below).head(_MOST_SHOWN))


def _resumed(model: Path, state: Path) -> "pg.Stream":
    """Where the last run stopped, or else the beginning."""
    from probgraph.inference.embedding import EmbeddingSpec
    from probgraph.models.base import BaseHMM4G

    opened = pg.load(model)
    if isinstance(opened, BaseHMM4G):
        opened = pg.Stream._waiting(opened._runner(), EmbeddingSpec.of(opened.embedding, opened.memory))
    if not isinstance(opened, pg.Stream):
        raise ValueError(f"{model} holds a {type(opened).__name__}, and monitor takes a model of values or its stream.")
    resumed = pg.load(state) if state.exists() else opened
    if not isinstance(resumed, pg.Stream) or not resumed._has_model_of(opened):
        raise ValueError(f"{state} is not the state of a monitor of {model}. Delete it, or give another --state.")
    return resumed


def _add_alerts(out: Path, tables: list["pd.DataFrame"]) -> "pd.DataFrame":
    """Append those that the file does not have yet, atomically, and return them. What it has stays as it is."""
    import pandas as pd

    from probgraph._core.atomic import replace_atomically
    from probgraph.data.export import writable

    alerts = pd.concat(tables, ignore_index=True)
    # Each time is written in full, or its text would depend on which others came with it.
    rows = writable(alerts.assign(time=[str(time) for time in alerts["time"]]), as_csv=True)
    is_begun = out.exists() and out.stat().st_size > 0
    if is_begun:
        earlier = pd.read_csv(out, dtype=str, keep_default_na=False)
        if list(earlier) != list(rows):
            raise ValueError(f"{out} has other columns than a file of alerts. Move it, or give another --out.")
        keys = ["time", "node"]
        is_new = ~pd.MultiIndex.from_frame(rows[keys].astype(str)).isin(pd.MultiIndex.from_frame(earlier[keys]))
        alerts, rows = alerts[is_new], rows[is_new]
    if len(rows) or not is_begun:
        with replace_atomically(out) as partial:
            if is_begun:
                partial.write_bytes(out.read_bytes().rstrip(b"\n") + b"\n")
            rows.to_csv(partial, mode="a", header=not is_begun, index=False, lineterminator="\n")
    return alerts
