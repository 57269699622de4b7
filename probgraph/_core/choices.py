"""The words that users choose among. Nothing is imported here, so that `probgraph --help` can list them at once."""

CONTEXTS = ("lagged", "concurrent")
DATA_SETS = ("chickenpox", "pedalme", "tennis", "tennis_uo17", "wikimaths")
EMBEDDINGS = ("unibigram", "unigram")
EMISSIONS = ("gaussian", "full_gaussian", "counts", "poisson", "bernoulli", "categorical")
PRECISIONS = ("float32", "float64")
SCALES = ("pooled", "node")
