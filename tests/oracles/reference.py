"""Oracles that share no code with the package: path enumeration, and a plain float64 forward-backward.

Both take one chain: initial [J,C], transition [J,C,C], context [T,J], log_emission [T,C], present [T].
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp


class Inference(NamedTuple):
    log_density: np.ndarray  # [T]
    filtered: np.ndarray  # [T,C]
    smoothed: np.ndarray  # [T,C]
    initial_counts: np.ndarray  # [J,C]
    transition_counts: np.ndarray  # [J,C,C]


def _over_all_steps(present, log_density, filtered, smoothed, *counts):
    """An absent step repeats the last present one, and there is no state before the first."""
    latest = np.cumsum(present)
    nothing = np.zeros((1, counts[0].shape[1]))
    everywhere = np.zeros(len(present))
    everywhere[present] = log_density
    held = [np.concatenate([nothing, np.reshape(rows, (-1, nothing.size))])[latest] for rows in (filtered, smoothed)]
    return Inference(everywhere, *held, *counts)


def enumerate_paths(initial, transition, context, log_emission, present):
    """Sum over every path of (slot, state) pairs."""
    context, log_emission = context[present], log_emission[present]
    n_slots, n_states = initial.shape
    initial_counts, transition_counts = np.zeros_like(initial), np.zeros_like(transition)
    prefixes, filtered, smoothed = [0.0], [], []
    for length in range(1, len(context) + 1):
        paths = np.array(list(itertools.product(range(n_slots * n_states), repeat=length)))
        slots, states = np.divmod(paths, n_states)
        steps = np.arange(length)
        with np.errstate(divide="ignore"):
            log_joint = (
                np.log(initial[slots[:, 0], states[:, 0]])
                + np.log(transition[slots[:, 1:], states[:, :-1], states[:, 1:]]).sum(1)
                + (np.log(context[steps, slots]) + log_emission[steps, states]).sum(1)
            )
        prefixes.append(logsumexp(log_joint))
        weight = np.exp(log_joint - prefixes[-1])
        smoothed = [np.bincount(states[:, step], weight, n_states) for step in steps]
        filtered.append(smoothed[-1])
    if len(context):
        np.add.at(initial_counts, (slots[:, 0], states[:, 0]), weight)
        np.add.at(transition_counts, (slots[:, 1:], states[:, :-1], states[:, 1:]), weight[:, None])
    return _over_all_steps(present, np.diff(prefixes), filtered, smoothed, initial_counts, transition_counts)


def forward_backward(initial, transition, context, log_emission, present):
    """The textbook alpha-beta recursion, with one mixed transition matrix per step."""
    context, log_emission = context[present], log_emission[present]
    mixed = np.tensordot(context, transition, 1)
    peak = log_emission.max(1, initial=-np.inf)
    emission = np.exp(log_emission - peak[:, None])
    alpha, beta, scale = np.zeros_like(emission), np.ones_like(emission), np.zeros(len(context))
    for step in range(len(context)):
        joint = emission[step] * (alpha[step - 1] @ mixed[step] if step else context[0] @ initial)
        scale[step] = joint.sum()
        alpha[step] = joint / scale[step]
    for step in range(len(context) - 1, 0, -1):
        beta[step - 1] = mixed[step] @ (emission[step] * beta[step]) / scale[step]
    arriving = emission * beta / scale[:, None]
    initial_counts = initial * (context[:1].T @ arriving[:1])
    transition_counts = transition * np.tensordot(context[1:].T, alpha[:-1, :, None] * arriving[1:, None], 1)
    return _over_all_steps(present, np.log(scale) + peak, alpha, alpha * beta, initial_counts, transition_counts)


def for_all_nodes(oracle, initial, transition, context, log_emission, present):
    """Run an oracle on [T,N,...] inputs: distributions are stacked over nodes, counts summed."""
    chains = [
        oracle(initial, transition, context[:, node], log_emission[:, node], present[:, node])
        for node in range(present.shape[1])
    ]
    fields = list(zip(*chains, strict=True))
    return Inference(*(np.stack(field, 1) for field in fields[:3]), *(sum(field) for field in fields[3:]))
