"""DIAN, and the neural baselines of the DIAN and HMM4G papers. `MODELS` has them all by name."""

from probgraph.neural.base import NeuralModel
from probgraph.neural.dian import DIAN, DIANMLP, DIANNoFeedback
from probgraph.neural.models import (
    A3TGCN,
    DCRNN,
    GAT,
    GCLSTM,
    GCRNGRU,
    GCRNLSTM,
    MPNNLSTM,
    RNNGAT,
    TGCN,
    DyGrAE,
    DynGESN,
    EvolveGCNH,
    EvolveGCNO,
    SimpleFF,
    SimpleRNN,
    StructuralFF,
    StructuralRNN,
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
