"""Opening files, each kind through its library."""

import bz2
import glob
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

# A packed file is refused once it has grown past both of these.
_MOST_EXPANSION, _FREE_BYTES = 100, 100_000_000
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
_UNSUPPORTED = (".xls", ".ods", ".tar", ".tgz", ".zst", ".7z", ".rar", ".json")


def existing(source: Any) -> Path:
    """The path of a file that can be read, and that does not expand without bound."""
    path = Path(source).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {source}.")
    suffix = path.suffix.lower()
    if (inner := Path(path.stem).suffix.lower() if suffix in _UNPACKERS else suffix) in _UNSUPPORTED:
        raise ValueError(f"Cannot read {source}, a {inner} file. Save or unpack its table as CSV, xlsx or Parquet.")
    if suffix in (*_UNPACKERS, ".zip", ".xlsx"):
        try:
            _check_expansion(path)
        except _DAMAGE as error:
            raise ValueError(f"{source} is damaged, or not a {suffix} file: {error}.") from None
    return path


def _unpacked(path: Path, packed: IO[bytes]) -> Iterator[IO[bytes]]:
    """Each file in an archive; or the one file, unpacked if need be."""
    suffix = path.suffix.lower()
    if suffix not in (".zip", ".xlsx"):
        yield _UNPACKERS[suffix](packed) if suffix in _UNPACKERS else packed
        return
    archive = zipfile.ZipFile(packed)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if suffix == ".zip" and len(names) != 1:
        raise ValueError(f"{path} holds {len(names)} files. Unpack it, and name the one to read.")
    yield from map(archive.open, names)


def _check_expansion(path: Path) -> None:
    size = 0
    with path.open("rb") as packed:
        for member in _unpacked(path, packed):
            while block := member.read(1 << 20):
                size += len(block)
                if size > max(_FREE_BYTES, _MOST_EXPANSION * packed.tell()):
                    raise ValueError(
                        f"{path} expands more than {_MOST_EXPANSION}-fold and past {_FREE_BYTES // 10**6} MB, which is "
                        "the limit for a packed file. If you trust it, unpack it first."
                    )


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """With every kind of line end as one."""
    try:
        with path.open("rb") as packed, io.TextIOWrapper(next(_unpacked(path, packed)), encoding) as text:
            yield text
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text. If it is text, name its encoding, as in encoding='cp1252' or "
            "encoding='utf-16'. If not, end its name in .gz, .bz2, .xz, .zip, .xlsx or .parquet, as it is."
        ) from None


def sheet_as_csv(path: Path) -> tuple[str, str, int]:
    """A workbook's first sheet with a table, past any cover; its name; and the number of sheets."""
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            for name in book.sheet_names:
                sheet = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
                if min(sheet.shape) > 1:
                    break
            return sheet.to_csv(header=False, index=False, lineterminator="\n"), str(name), len(book.sheet_names)
    except (KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged, or not a workbook: {error}.") from None


def read_parquet(path: Path) -> pd.DataFrame:
    """Rows are numbered from 1, and times are in the zone that pandas saved with them, or else in UTC."""
    import duckdb

    name = glob.escape(str(path.resolve()))
    try:
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            frame = connection.read_parquet(name).df()
            query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
            descriptions = connection.execute(query, [name]).fetchall()
    except duckdb.Error as error:
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None
    for column in json.loads(descriptions[0][0])["columns"] if descriptions else []:
        if (zone := (column.get("metadata") or {}).get("timezone")) and column["field_name"] in frame:
            frame[column["field_name"]] = frame[column["field_name"]].dt.tz_convert(zone)
    counters = [name for name in frame.filter(like="__index_level_") if frame[name].dtype.kind == "i"]  # pandas' own
    return frame.set_axis(frame.index + 1).drop(columns=counters)
