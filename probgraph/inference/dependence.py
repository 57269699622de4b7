"""How nodes move together within a step: a Gaussian copula with a few factors."""

from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from probgraph._core.tensors import block_rows
from probgraph.data.labels import storable


class Dependence(NamedTuple):
    nodes: pd.Index
    loadings: Tensor  # [len(nodes), F, factors], each row at most 1 long; the first factor is common to all

    def knows_most(self, nodes: pd.Index) -> bool:
        return bool(storable(nodes).isin(self.nodes).mean() > 0.5)

    def of(self, nodes: pd.Index) -> Tensor:
        """[N, F, factors]. A new node has the mean loading on the common factor, and no other."""
        typical = self.loadings.mean(0, keepdim=True)
        typical[..., 1:] = 0
        return torch.cat([self.loadings, typical])[self.nodes.get_indexer(storable(nodes))]


def fill_normal_scores(out: Tensor, loadings: Tensor, generator: torch.Generator) -> None:
    """Fill `out` [N, paths, F] with standard Gaussians, correlated between nodes and independent between features.

    Each node's are stratified: one falls in each of as many slices of equal probability, so that fans are smooth.
    """
    (_, n_paths, n_features), n_factors = out.shape, loadings.shape[2]
    options: dict[str, Any] = {"generator": generator, "device": loadings.device}
    factors = torch.randn(n_features, n_factors, n_paths, **options)
    size = block_rows(out, n_paths * n_features)
    for block, shares in zip(out.mT.split(size), loadings.split(size), strict=True):
        own = (1 - shares.square().sum(2, keepdim=True)).clamp_(min=0).sqrt_().float()
        scores = torch.einsum("nfk,fkp->nfp", shares.float(), factors)
        scores.addcmul_(own, torch.randn(block.shape, **options))
        order = scores.argsort(2) if scores.is_cuda else torch.from_numpy(scores.numpy().argsort(2))
        levels = torch.rand(block.shape, **options).double().clamp_(min=1e-9)
        levels.add_(torch.arange(n_paths, device=loadings.device)).div_(n_paths)
        block.scatter_(2, order, levels.mul_(2).sub_(1).erfinv_().mul_(2**0.5))
