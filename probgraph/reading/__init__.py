"""From users' own files to a graph."""

from probgraph.reading.reader import ReadingNote, read

__all__ = ["ReadingNote", "read"]
