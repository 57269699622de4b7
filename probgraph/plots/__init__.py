"""Pictures. Each function returns a matplotlib figure, or draws into the `figure` or subfigure that it is given."""

from probgraph.plots.events import embedding, links_by_state, step_scores
from probgraph.plots.fits import attention, comparison, convergence
from probgraph.plots.hidden_states import network, states, transitions
from probgraph.plots.predictions import anomalies, forecast, gaps

__all__ = [
    "anomalies",
    "attention",
    "comparison",
    "convergence",
    "embedding",
    "forecast",
    "gaps",
    "links_by_state",
    "network",
    "states",
    "step_scores",
    "transitions",
]
