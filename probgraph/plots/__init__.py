"""Pictures. Each function returns a matplotlib figure, or draws into the `figure` or subfigure that it is given."""

from probgraph.plots.fits import attention, comparison, convergence
from probgraph.plots.hidden_states import network, states, transitions
from probgraph.plots.predictions import anomalies, forecast

__all__ = ["anomalies", "attention", "comparison", "convergence", "forecast", "network", "states", "transitions"]
