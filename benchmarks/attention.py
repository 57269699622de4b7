"""On Dynamic Noise, how often DIAN pays least attention to the irrelevant neighbour; by `abstain`."""

import numpy as np
import pandas as pd
from report import print_header, print_row

from probgraph.neural import DIAN, synthetic

if __name__ == "__main__":
    training, validation, (graph, relevant) = synthetic.splits("dynamic_noise")
    print_header("Mean of 4 seeds", "abstain", "Test RMSE", "Examples where the irrelevant neighbour gets least")
    for abstain in (True, False):
        errors, shares = [], []
        for seed in range(4):
            model = DIAN(hidden=5, learning_rate=0.03, max_epochs=40, abstain=abstain, random_state=seed, verbose=False)
            model.set_params(lag_bias=False).fit(training.graph, validation.graph)
            errors.append(np.sqrt(np.nanmean((model.predict(graph) - graph.y) ** 2)))
            edges = pd.DataFrame({"paid": model.attention(graph).mean(0), "relevant": relevant}).groupby(graph.edges[1])
            shares.append(1 - relevant[edges["paid"].idxmin()[edges["relevant"].any()]].mean())
        print_row(abstain, f"{np.mean(errors):.3f}", f"{np.mean(shares):.0%}")
