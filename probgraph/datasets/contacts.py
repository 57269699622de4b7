"""Simulated contacts among people in teams, for the demo and the docs."""

import math

import numpy as np

from probgraph._core.validation import check_integer, seeded_generator
from probgraph.data.graph import TemporalGraph

_TEAM_SIZE = 15
_MEETINGS = 0.5  # that a person at work begins in a step
_OUTSIDE = 0.1  # the share of meetings that are with anyone at all


def simulate_contacts(n_nodes: int = 120, n_steps: int = 100, random_state: int = 0) -> TemporalGraph:
    """Make up a list of events: who meets whom in an office.

    People belong to teams of about 15, and come and go. Those at work mostly meet their own team, some colleagues far
    more than others, and half of all meetings go on into the next step.

    Parameters
    ----------
    n_nodes, n_steps : int
        How many people and steps.
    random_state : int
        Seed of the simulation.

    Returns
    -------
    TemporalGraph
        Undirected, with no values. `y` holds each person's team, and `classes` the teams' names.

    Examples
    --------
    >>> pg.datasets.simulate_contacts(30, 10).classes.tolist()
    ['team-0', 'team-1']
    """
    rng, people = seeded_generator(random_state), np.arange(check_integer("n_nodes", n_nodes, 2))
    n_teams = max(1, round(n_nodes / _TEAM_SIZE))
    at_work, ongoing, edges = rng.random(n_nodes) < 0.7, np.empty((2, 0), int), []
    for _ in range(check_integer("n_steps", n_steps, 1)):
        at_work ^= rng.random(n_nodes) < np.where(at_work, 0.06, 0.14)
        hosts = people.repeat(rng.poisson(_MEETINGS * at_work))
        # A team is the people whose numbers differ by a multiple of n_teams. The nearer of them meet more.
        colleagues = hosts + n_teams * rng.choice([-1, 1], len(hosts)) * rng.geometric(0.3, len(hosts))
        colleagues %= n_teams * math.ceil(n_nodes / n_teams)
        guests = np.where(rng.random(len(hosts)) < _OUTSIDE, rng.integers(n_nodes, size=len(hosts)), colleagues)
        meetings = np.hstack([ongoing[:, rng.random(ongoing.shape[1]) < 0.5], np.sort([hosts, guests], 0)])
        meetings = meetings[:, (meetings[0] != meetings[1]) & (meetings[1] < n_nodes)]
        ongoing = np.unique(meetings[:, at_work[meetings].all(0)], axis=1)
        edges.append(np.hstack([ongoing, ongoing[::-1]]))
    return TemporalGraph(
        edges=edges,
        y=np.broadcast_to(people % n_teams * 1.0, (n_steps, n_nodes)),
        nodes=[f"person-{person}" for person in people],
        classes=[f"team-{team}" for team in range(n_teams)],
    )
