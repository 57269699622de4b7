"""Writing a file so that a failure leaves the earlier one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probgraph._core.typing import StrPath


def destination(path: StrPath) -> Path:
    """Where writing to `path` lands. Call it before long work, to learn early that it cannot."""
    final = Path(path).expanduser().resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {final.parent} does not exist.")
    if final.exists() and not final.is_file():
        raise OSError(f"Cannot write {path}: it exists and is not a regular file.")
    return final


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write; it becomes `path` if the block ends without an error."""
    final = destination(path)
    partial = final.with_name(f".{uuid.uuid4().hex}.partial{final.suffix.lower()}")
    try:
        partial.touch()
        if final.exists():
            shutil.copymode(final, partial)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(final)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}. Any earlier file there is whole") from error
    finally:
        partial.unlink(missing_ok=True)
