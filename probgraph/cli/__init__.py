"""The command line. Heavy imports wait inside the commands, so that --help answers at once."""

import re
import sys

from probgraph.cli.commands import app

# LayerOutput name Python's arguments; here they are options.
_ARGUMENT = re.compile(
    r"\b(time|node|features|targets|source|target|weight|coordinates|edges|decimal|encoding)=('[^']+')?"
)


def in_options(message: str) -> str:
    message = message.replace("dayfirst=True or dayfirst=False", "--day-first or --month-first")
    return _ARGUMENT.sub(
        lambda found: " ".join(filter(None, [f"--{found[1]}", found[2]])), " ".join(message.splitlines())
    )


def main() -> None:
    try:
        sys.exit(app(prog_name="probgraph", standalone_mode=False) or 0)
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"Error: {in_options(str(error) or 'There is not enough memory.')}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's errors of usage have it
            raise
        sys.exit(f"Error: {error.format_message()}" if error.format_message() else 2)
