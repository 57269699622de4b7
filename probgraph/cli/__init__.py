"""The command line: one file per command in `commands`, and what they share beside it.

`--help` must answer at once. So `options`, `settings`, `messages` and the commands import nothing heavy at the top,
and a command imports `inputs`, `fitting` and `outputs`, which load torch, inside its function.
"""

import atexit
import gc
import sys
from typing import Annotated

import typer

import probgraph as pg
from probgraph.cli.commands import compare, demo, embed, fit, forecast, impute, monitor, reproduce, score, states
from probgraph.cli.messages import in_options
from probgraph.cli.options import with_groups

_USAGE_ERROR = 2  # an exit status
_NEVER = 10**9

app = typer.Typer(
    help="Embeddings, anomalies, forecasts and comparisons for values on a network that change over time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    fit.fit,
    states.states,
    embed.embed,
    score.score,
    monitor.monitor,
    forecast.forecast,
    impute.impute,
    compare.compare,
    reproduce.reproduce,
):
    app.command()(with_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"probgraph {pg.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def _spare_full_collections() -> None:
    """The libraries make half a million objects that live to the end, and searching them takes a fifth of a command."""
    gc.set_threshold(*gc.get_threshold()[:2], _NEVER)  # young objects are still searched

    @atexit.register
    def leave_them() -> None:
        if "triton" not in sys.modules:  # it would print a report of leaks
            gc.freeze()


def main() -> None:
    """Run the command in `sys.argv`. What the user can mend ends in one line, without a traceback."""
    _spare_full_collections()
    try:
        sys.exit(app(prog_name="probgraph", standalone_mode=False) or 0)
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"Error: {in_options(str(error) or 'There is not enough memory.')}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's errors of usage have it
            raise
        sys.exit(f"Error: {error.format_message()}" if error.format_message() else _USAGE_ERROR)
