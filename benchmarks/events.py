"""The lists of events that the link benchmarks use, from the folder that PROBGRAPH_DATA names."""

import probgraph as pg
from probgraph.datasets import table_path

SNAPSHOTS = {"enron": 184, "colab": 315}  # nodes, of which some never link
CONTACTS = ("hospital", "primary_school")
LINK_SETS = (*SNAPSHOTS, *CONTACTS)
LABELLED_SETS = ("dblp_coauthors", *CONTACTS)


def load(name: str) -> pg.TemporalGraph:
    if name in SNAPSHOTS:
        return pg.read(edges=table_path(f"link_snapshots/{name}.csv"), nodes=range(SNAPSHOTS[name]), directed=False)
    if name in CONTACTS:
        events, people = table_path(f"contacts/{name}.tsv.gz"), table_path(f"contacts/{name}_labels.tsv")
        return pg.read(edges=events, step=600, nodes=people, targets="column 2", directed=False)
    events, authors = table_path(f"{name}/edges.csv.gz"), table_path(f"{name}/labels.csv")
    return pg.read(edges=events, nodes=authors, targets="field", directed=False)


def first_test_step(name: str, graph: pg.TemporalGraph) -> int:
    """The last 3 snapshots are held out, or the last fifth of the contacts."""
    return len(graph) - 3 if name in SNAPSHOTS else int(0.8 * len(graph))
