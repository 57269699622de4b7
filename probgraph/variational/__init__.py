"""A posterior over each layer's parameters, in Pyro."""

from probgraph.variational.estimator import VariationalHMM4G
from probgraph.variational.guide import LayerGuide
from probgraph.variational.layer_model import LayerModel
from probgraph.variational.likelihood import Likelihood
from probgraph.variational.priors import EmissionPrior

__all__ = ["EmissionPrior", "LayerGuide", "LayerModel", "Likelihood", "VariationalHMM4G"]
