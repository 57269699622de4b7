"""On Dynamic Noise, how often DIAN pays least attention to the irrelevant neighbour, seed by seed.

python benchmarks/attention.py [default] [one_head] [no_lag_bias] [papers_equations]
"""

import sys

import numpy as np
import pandas as pd
from report import print_header, print_row

from probgraph.neural import DIAN, synthetic

FORMS = {
    "default": {},
    "one_head": {"heads": 1},
    "no_lag_bias": {"lag_bias": False},
    "papers_equations": {"lag_bias": False, "abstain": False},
}

if __name__ == "__main__":
    training, validation, (graph, relevant) = synthetic.splits("dynamic_noise")
    print_header("Test examples", "Form", "Seed", "RMSE", "Where the irrelevant neighbour gets least")
    for form in sys.argv[1:] or FORMS:
        for seed in range(4):
            model = DIAN(hidden=5, learning_rate=0.03, max_epochs=40, random_state=seed, verbose=False, **FORMS[form])
            model.fit(training.graph, validation.graph)
            error = np.sqrt(np.nanmean((model.predict(graph) - graph.y) ** 2))
            edges = pd.DataFrame({"paid": model.attention(graph).mean(0), "relevant": relevant}).groupby(graph.edges[1])
            share = 1 - relevant[edges["paid"].idxmin()[edges["relevant"].any()]].mean()
            print_row(form, seed, f"{error:.3f}", f"{share:.0%}")
