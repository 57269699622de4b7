"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Report = Callable[[int, str], None]


@contextmanager
def bars(verbose: bool | None, titles: Sequence[str], total: int | None) -> Iterator[Report]:
    """Yield a function that moves one bar on by a step and sets its note. The bars run one after another."""
    console = Console(stderr=True)
    if not (console.is_terminal if verbose is None else verbose):
        yield lambda bar, note: None
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[note]}")
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=verbose is None, redirect_stdout=False
    ) as progress:
        tasks = [progress.add_task(title, total=total, note="", start=False) for title in titles]

        def report(bar: int, note: str) -> None:
            if not progress.tasks[bar].started:
                progress.start_task(tasks[bar])
                if bar:  # the one before may have ended early
                    progress.update(tasks[bar - 1], total=progress.tasks[bar - 1].completed)
            progress.update(tasks[bar], advance=1, note=note)

        yield report
