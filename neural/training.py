"""The one training loop."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probgraph._core.progress import Report
from probgraph._core.tensors import is_observed
from probgraph.emissions.scores import HALF_LOG_TWO_PI, gaussian_log_density
from probgraph.neural.cells import Network, Output, detached
from probgraph.neural.snapshots import Snapshots

OPTIMISERS = {"adam": torch.optim.Adam, "adagrad": torch.optim.Adagrad}
_LARGEST_GRADIENT = 1.0
_LEAST_DEVIATION = 1e-3
HEADS = ("point", "gaussian", "categorical")
Loss = Callable[[Tensor, Any], tuple[Tensor, int]]  # from a run's predictions and targets to a sum and a count


class Lesson(NamedTuple):
    """One batch of nodes, cut into runs of steps that gradients do not cross."""

    runs: list[Snapshots]
    targets: Sequence[Any]  # per run, as the loss reads them

    @classmethod
    def of(cls, data: Snapshots, targets: Tensor, length: int) -> "Lesson":
        """`targets` [T, n_outputs, K] are NaN where there is none. It ends at the last one."""
        stop = int(targets.isfinite().flatten(1).any(1).nonzero().max()) + 1
        runs = [data.during(start, min(start + length, stop)) for start in range(0, stop, length)]
        return cls(runs, targets[:stop].split(length))


def outputs(network: Network, runs: Sequence[Snapshots]) -> Iterator[Output]:
    """The network on consecutive runs. The state carries on from one to the next, but not its gradient."""
    state = None
    for run in runs:
        output = network(run, state)
        state = detached(output.state)
        yield output


def head_width(n_targets: int, *, gaussian: bool) -> int:
    """A Gaussian head gives all the means, then all the deviations."""
    return 2 * n_targets if gaussian else n_targets


def mean_and_deviation(prediction: Tensor) -> tuple[Tensor, Tensor]:
    """Of a Gaussian head."""
    mean, raw = prediction.chunk(2, -1)
    return mean, torch.nn.functional.softplus(raw) + _LEAST_DEVIATION


def _gaussian_loss(errors: Tensor, deviation: Tensor) -> Tensor:
    """Minus the log-density, without its constant."""
    return -gaussian_log_density(errors, deviation) - HALF_LOG_TWO_PI


def head_loss(head: str, prediction: Tensor, targets: Tensor) -> tuple[Tensor, int]:
    """The `Loss` of one of `HEADS`. Targets are standardised, or for classes, one-hot."""
    expected = (*targets.shape[:2], head_width(targets.shape[2], gaussian=head == "gaussian"))
    if prediction.shape != expected:
        raise ValueError(f"The network predicts {list(prediction.shape)}, but the targets need {list(expected)}.")
    seen, known = is_observed(targets), targets.nan_to_num(0, posinf=torch.inf, neginf=-torch.inf)
    if head == "categorical":
        return -(known * prediction.log_softmax(2)).sum(), int(seen[..., 0].count_nonzero())
    mean, deviation = mean_and_deviation(prediction) if head == "gaussian" else (prediction, None)
    terms = (mean - known).square() if deviation is None else _gaussian_loss(mean - known, deviation)
    return terms.where(seen, 0).sum(), int(seen.count_nonzero())


def _losses(network: Network, lesson: Lesson, loss: Loss) -> Iterator[tuple[Tensor, int]]:
    """For each run that has targets, the sum of its losses, and their number."""
    for output, targets in zip(outputs(network, lesson.runs), lesson.targets, strict=True):
        total, count = loss(output.prediction, targets)
        if count:
            yield total, count


def _mean_loss(parts: list[tuple[Tensor, int]], name: str, epoch: int) -> float:
    loss = float(torch.stack([total for total, _ in parts]).sum()) / sum(count for _, count in parts)
    if not math.isfinite(loss):
        raise ValueError(
            f"The {name} loss is {loss} in epoch {epoch}. Lower learning_rate, or look for extreme values."
        )
    return loss


@torch.no_grad()
def evaluate(network: Network, lessons: list[Lesson], loss: Loss, epoch: int) -> float:
    """The mean loss, with no update. `epoch` is for the error message."""
    network.eval()
    return _mean_loss([part for lesson in lessons for part in _losses(network, lesson, loss)], "validation", epoch)


def train_epoch(
    network: Network, optimiser: torch.optim.Optimizer, lessons: list[Lesson], loss: Loss, epoch: int
) -> float:
    """Update once per run of each lesson, and return the mean loss."""
    network.train()
    parts, parameters = [], list(network.parameters())
    with torch.enable_grad():
        for lesson in lessons:
            for total, count in _losses(network, lesson, loss):
                optimiser.zero_grad()
                (total / count).backward()
                torch.nn.utils.clip_grad_norm_(parameters, _LARGEST_GRADIENT, foreach=True)
                optimiser.step()
                parts.append((total.detach(), count))
    return _mean_loss(parts, "training", epoch)


def train(
    network: Network,
    optimiser: torch.optim.Optimizer,
    training: list[Lesson],
    validation: list[Lesson],
    loss: Loss,
    max_epochs: int,
    patience: int,
    rng: np.random.Generator,
    report: Report,
) -> dict[str, list[float]]:
    """Leave the network with the weights of its best epoch, and return each epoch's losses.

    With no validation targets, the training ones judge.
    """
    history: dict[str, list[float]] = {"training": [], "validation": []}
    for epoch in range(max_epochs):
        lessons = [training[index] for index in rng.permutation(len(training))]
        history["training"].append(train_epoch(network, optimiser, lessons, loss, epoch))
        history["validation"].append(evaluate(network, validation or training, loss, epoch))
        report(0, f"validation loss {history['validation'][-1]:.4f}")
        waited = epoch - int(np.argmin(history["validation"]))
        if waited == 0:
            best = copy.deepcopy(network.state_dict())
        elif waited >= patience:
            break
    network.load_state_dict(best)
    return history
