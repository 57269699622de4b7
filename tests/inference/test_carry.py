"""A carry is returned, never changed, and lets a later batch go on from an earlier one."""

import torch
from numpy.testing import assert_allclose

import probgraph as pg
from probgraph.inference.embedding import EmbeddingSpec, embed
from tests.oracles.models import random_graph


def test_one_carry_can_be_continued_twice_and_equals_the_whole_pass():
    graph, spec = random_graph(), EmbeddingSpec(bigrams=True, memory=[0.5])
    model = pg.HMM4G(3, 3, max_iter=2, lags=2, memory=[0.5]).fit(graph)
    stack = model._stack
    first, second = (stack.prepare(part, torch.device("cpu")) for part in (graph[:5], graph[5:]))
    _, _, carry = embed(stack, stack.batch([first]), spec)
    for _ in range(2):
        (rows,), _, _ = embed(stack, stack.batch([second], carry), spec)
        assert_allclose(rows, model.transform(graph)[5:], atol=1e-5)
