"""k-means, which gives EM its starting parameters."""

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

_LLOYD_STEPS = 5


def cluster(sample: Tensor, n_clusters: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Centres [n_clusters, F], and the variance [F] around them. Too few distinct rows repeat a centre.

    Not scikit-learn's KMeans, whose result depends on the timing of its threads.
    """
    from sklearn.cluster import kmeans_plusplus

    points = torch.where(sample.isnan(), sample.nanmean(0).nan_to_num(0), sample).numpy()
    enough = np.resize(points, (max(len(points), n_clusters), points.shape[1]))
    centres, _ = kmeans_plusplus(enough, n_clusters, random_state=int(rng.integers(2**31)))
    labels = vq(points, centres, check_finite=False)[0]
    for _ in range(_LLOYD_STEPS):
        members = np.eye(n_clusters)[labels].T
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / sizes.clip(1), centres)
        labels = vq(points, centres, check_finite=False)[0]
    return torch.tensor(centres), torch.tensor(np.square(points - centres[labels]).mean(0))
