"""How many launches and host waits the innermost loops would ask of a GPU."""

from collections import Counter
from functools import partial

import probgraph as pg
from tests.kernels.simulated_gpu import simulated_gpu
from tests.oracles.models import random_graph


def launches_and_waits():
    """For each job, its launches and its waits, as counts by name. Copies are launches too."""
    graph = random_graph(12, 64, 1, timed=False, ragged=False).replace(weights=None)
    with simulated_gpu() as gpu:

        def counted(job):
            gpu.launches, gpu.waits, gpu.is_counting = Counter(), Counter(), True
            job()
            gpu.is_counting = False
            return +gpu.launches, +gpu.waits

        def iteration(**settings):
            models = [
                pg.HMM4G(n_layers=1, max_iter=n, tol=0, device="cuda", verbose=False, **settings) for n in (1, 2, 3)
            ]
            _, shorter, longer = (counted(partial(model.fit, graph)) for model in models)
            return longer[0] - shorter[0], longer[1] - shorter[1]

        def step(**settings):
            stream = pg.HMM4G(max_iter=1, device="cuda", verbose=False, **settings).fit(graph).stream(graph)
            stream.update(graph.x[0])
            return counted(partial(stream.update, graph.x[0]))

        return {
            "An EM iteration": iteration(),
            "An EM iteration with 4 lags": iteration(lags=4),
            "A stream's step, 3 layers": step(),
            "A stream's step, 3 layers with 4 lags": step(lags=4),
        }
