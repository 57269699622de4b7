import warnings

import pytest

import probgraph as pg


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


@pytest.fixture
def read(saved):
    """`pg.read` on texts, which are saved as files first. `read.notes` then holds what it reported."""

    def reading(values=None, edges=None, **options):
        if isinstance(options.get("nodes"), str):
            options["nodes"] = saved("n.csv", options["nodes"])
        values, edges = (
            saved(name, text) if isinstance(text, str | bytes) else text
            for name, text in [("x.csv", values), ("e.csv", edges)]
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", pg.reading.ReadingNote)
            graph = pg.read(values, edges, **options)
        reading.notes = " ".join(str(warning.message) for warning in caught)
        return graph

    return reading
