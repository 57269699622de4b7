"""The launches and host waits that the innermost loops would ask of a GPU, as counts by name. Copies are launches."""

from functools import partial

import probgraph as pg
from tests.kernels.simulated_gpu import simulated_gpu
from tests.oracles.models import random_graph

GRAPH = random_graph(12, 64, 1, timed=False, ragged=False).replace(weights=None)


def of_an_iteration(lags):
    models = [pg.HMM4G(n_layers=1, max_iter=n, tol=0, lags=lags, device="cuda", verbose=False) for n in (1, 2, 3)]
    with simulated_gpu() as gpu:
        _, shorter, longer = (gpu.count(partial(model.fit, GRAPH)) for model in models)  # the first has the trial too
    return longer[0] - shorter[0], longer[1] - shorter[1]


def of_a_streams_step(lags):
    with simulated_gpu() as gpu:
        stream = pg.HMM4G(max_iter=1, lags=lags, device="cuda", verbose=False).fit(GRAPH).stream(GRAPH)
        stream.update(GRAPH.x[0])
        return gpu.count(partial(stream.update, GRAPH.x[0]))
