"""DIAN, and the neural baselines of the DIAN and HMM4G papers. `MODELS` has them all by name."""

from probgraph.neural.base import NeuralModel
from probgraph.neural.dian import DIAN, DIANMLP, DIANNoFeedback
from probgraph.neural.local import GAT, RNNGAT, SimpleFF, SimpleRNN, StructuralFF, StructuralRNN
from probgraph.neural.models import (
    A3TGCN,
    DCRNN,
    GCLSTM,
    GCRNGRU,
    GCRNLSTM,
    MPNNLSTM,
    TGCN,
    DyGrAE,
    DynGESN,
    EvolveGCNH,
    EvolveGCNO,
)

MODELS: dict[str, type[NeuralModel]] = dict(NeuralModel._by_name)

__all__ = [
    "A3TGCN",
    "DCRNN",
    "DIAN",
    "DIANMLP",
    "GAT",
    "GCLSTM",
    "GCRNGRU",
    "GCRNLSTM",
    "MODELS",
    "MPNNLSTM",
    "RNNGAT",
    "TGCN",
    "DIANNoFeedback",
    "DyGrAE",
    "DynGESN",
    "EvolveGCNH",
    "EvolveGCNO",
    "NeuralModel",
    "SimpleFF",
    "SimpleRNN",
    "StructuralFF",
    "StructuralRNN",
]
