"""One EM iteration of the same Gaussian layer in hmmlearn, dynamax and a plain torch loop.

Each builder takes a `Problem` and returns a function that runs one iteration from the problem's parameters,
waits for it, and returns their log-likelihood. Building the context and compiling are not part of it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

Step = Callable[[], float]


class Problem(NamedTuple):
    x: np.ndarray  # [T, N, F]
    context: np.ndarray | None  # [T, N, J]
    initial: np.ndarray  # [J, C]
    transition: np.ndarray  # [J, C, C]
    mean: np.ndarray  # [C, F]
    variance: np.ndarray  # [C, F]


def _log_emission(xp: Any, x: Any, mean: Any, variance: Any) -> Any:
    constant = (mean**2 / variance + xp.log(2 * math.pi * variance)).sum(1)
    return x @ (mean / variance).T - (x**2 @ (1 / variance).T + constant) / 2


def _maximise(xp: Any, x: Any, smoothed: Any, *counts: Any) -> tuple[Any, ...]:
    mass = smoothed.sum((0, 1))[:, None]
    mean, square = (xp.einsum("abc,abf->cf", smoothed, power) / mass for power in (x, x**2))
    return mean, square - mean**2, *(count / count.sum(-1)[..., None] for count in counts)


def hmmlearn_data(x: np.ndarray) -> tuple[np.ndarray, list[int]]:
    return x.transpose(1, 0, 2).reshape(-1, x.shape[2]).astype(float), [len(x)] * x.shape[1]


def hmmlearn_step(problem: Problem, device: str) -> Step:
    from hmmlearn.hmm import GaussianHMM

    data = hmmlearn_data(problem.x)

    def step() -> float:
        # "scaling" is the faster of its two implementations.
        model = GaussianHMM(len(problem.mean), "diag", n_iter=1, init_params="", implementation="scaling")
        model.startprob_, model.transmat_ = problem.initial[0], problem.transition[0]
        model.means_, model.covars_ = problem.mean, problem.variance
        return model.fit(*data).monitor_.history[0]

    return step


def dynamax_step(problem: Problem, device: str) -> Step:
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_smoother

    jax.config.update("jax_default_matmul_precision", "float32")

    @jax.jit
    def iterate(x: Any, context: Any, initial: Any, transition: Any, mean: Any, variance: Any) -> Any:
        log_emission = _log_emission(jnp, x, mean, variance)
        if context is None:
            posterior = jax.vmap(hmm_smoother, (None, None, 0))(initial[0], transition[0], log_emission)
        else:
            matrices = jnp.einsum("ntj,jki->ntki", context[:, 1:], transition)
            posterior = jax.vmap(hmm_smoother)(context[:, 0] @ initial, matrices, log_emission)
        # Counting from these is faster than from its pairwise posteriors, which jit then never computes.
        ratio, earlier = (posterior.smoothed_probs / posterior.predicted_probs, posterior.filtered_probs[:, :-1])
        if context is None:
            counts = ratio[:, 0].sum(0), jnp.einsum("ntk,nti->ki", earlier, ratio[:, 1:])
        else:
            counts = (
                context[:, 0].T @ ratio[:, 0],
                jnp.einsum("ntj,ntk,nti->jki", context[:, 1:], earlier, ratio[:, 1:]),
            )
        updated = _maximise(jnp, x, posterior.smoothed_probs, initial * counts[0], transition * counts[1])
        return posterior.marginal_loglik.sum(), updated

    by_node = [None if array is None else array.swapaxes(0, 1) for array in problem[:2]]
    inputs = jax.device_put([*by_node, *problem[2:]], jax.devices("gpu" if device == "cuda" else "cpu")[0])
    return lambda: float(jax.block_until_ready(iterate(*inputs))[0])


def dynamax_regression_step(
    y: np.ndarray, regressors: np.ndarray, initial: np.ndarray, transition: np.ndarray, slopes: Any, variance: Any
) -> Step:
    """dynamax's own LinearRegressionHMM, for `y` [T, N, 1], `regressors` [T, N, P], `slopes` [C, 1, P] and [C, 1]."""
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import LinearRegressionHMM

    model = LinearRegressionHMM(len(initial), regressors.shape[2], 1)
    parameters, properties = model.initialize(
        initial_probs=jnp.array(initial),
        transition_matrix=jnp.array(transition),
        emission_weights=jnp.array(slopes),
        emission_biases=jnp.zeros(variance.shape),
        emission_covariances=jnp.array(variance[..., None]),
    )
    state = model.initialize_m_step_state(parameters, properties)

    @jax.jit
    def iterate(parameters: Any, y: Any, regressors: Any) -> Any:  # the body of its `fit_em`
        statistics, log_likelihoods = jax.vmap(model.e_step, (None, 0, 0))(parameters, y, regressors)
        return log_likelihoods.sum(), model.m_step(parameters, properties, statistics, state)

    inputs = [jnp.array(array.swapaxes(0, 1)) for array in (y, regressors)]
    return lambda: float(jax.block_until_ready(iterate(parameters, *inputs))[0])


def torch_step(problem: Problem, device: str) -> Step:
    x, context, initial, transition, mean, variance = (
        None if array is None else torch.tensor(array, dtype=torch.float32, device=device) for array in problem
    )
    n_states = len(mean)
    forwards, backwards = transition.flatten(0, 1), transition.mT.flatten(0, 1)

    def by_slot(step: int, values: torch.Tensor) -> torch.Tensor:
        return values if context is None else (context[step, :, :, None] * values[:, None]).flatten(1)

    def step() -> float:
        log_emission = _log_emission(torch, x, mean, variance)
        peak = log_emission.amax(2, keepdim=True)
        emission = log_emission.sub_(peak).exp_()
        predicted, filtered, totals = [by_slot(0, torch.ones_like(x[0, :, :1])) @ initial], [], []
        for t in range(len(x)):
            if t:
                predicted.append(by_slot(t, filtered[-1]) @ forwards)
            joint = predicted[-1] * emission[t]
            totals.append(joint.sum(1, keepdim=True))
            filtered.append(joint / totals[-1])
        smoothed, pairs = [filtered[-1]], torch.zeros_like(backwards)
        for t in range(len(x) - 1, 0, -1):
            ratio = by_slot(t, smoothed[-1] / predicted[t])
            pairs.addmm_(ratio.T, filtered[t - 1])
            smoothed.append(filtered[t - 1] * (ratio @ backwards))
        openings = by_slot(0, smoothed[-1] / predicted[0]).sum(0).view(-1, n_states)
        counts = initial * openings, transition * pairs.view(-1, n_states, n_states).mT
        _maximise(torch, x, torch.stack(smoothed[::-1]), *counts)
        return float((torch.stack(totals).log() + peak).sum(dtype=torch.float64))

    return step


PEERS = {"hmmlearn": hmmlearn_step, "dynamax": dynamax_step, "torch loop": torch_step}
