"""Named data sets: the papers' benchmarks, and simulations that need no download."""

from probgraph.datasets.benchmarks import NAMES, load, table_path
from probgraph.datasets.contacts import simulate_contacts
from probgraph.datasets.outbreak import simulate_outbreak

__all__ = ["NAMES", "load", "simulate_contacts", "simulate_outbreak", "table_path"]
