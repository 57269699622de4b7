"""Readouts, grid search and comparisons."""

from probgraph.evaluation.comparison import compare
from probgraph.evaluation.methods import Direct, Either, Method, WithReadout
from probgraph.evaluation.papers import reproduce
from probgraph.evaluation.predictions import Prediction
from probgraph.evaluation.readouts import mlp_readout, ridge_readout
from probgraph.evaluation.report import Comparison
from probgraph.evaluation.splits import (
    GraphSplit,
    NodeSplit,
    Task,
    TimeSplit,
    graph_split,
    node_split,
    rolling_origins,
    time_split,
)

__all__ = [
    "Comparison",
    "Direct",
    "Either",
    "GraphSplit",
    "Method",
    "NodeSplit",
    "Prediction",
    "Task",
    "TimeSplit",
    "WithReadout",
    "compare",
    "graph_split",
    "mlp_readout",
    "node_split",
    "reproduce",
    "ridge_readout",
    "rolling_origins",
    "time_split",
]
