"""What a model remembers of each node, so that later steps can go on from earlier ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from probgraph._core.tensors import add_prefix, take_prefixed
from probgraph._core.typing import Tensors

_SINGLE = ("started", "negative", "memory_count", "watch")
_BY_DEPTH = ("filtered", "received", "memory")


@dataclass(frozen=True)
class Carry:
    """Whatever runs over steps takes one of these and returns the next. As it stands, it has no past.

    Every tensor has nodes on its first axis, and zeros describe a node with no past. Only a batch of one graph can
    be continued.
    """

    started: Tensor | None = None  # [N, 1]: whether the node has been present yet
    negative: Tensor | None = None  # [N, F]: whether a bounded feature has gone below 0 there
    regressors: Tensors = field(default_factory=dict)
    # The next three are keyed by depth.
    filtered: Mapping[int, Tensor] = field(default_factory=dict)  # [N, draws, C]
    received: Mapping[int, Tensor] = field(default_factory=dict)  # [N, C]: what the neighbours sent at the last step
    memory: Mapping[int, Tensor] = field(default_factory=dict)  # [N, decays, 2 C]: an embedding's averages
    memory_count: Tensor | None = None  # [N, 1]: of the steps in those averages
    watch: Tensor | None = None  # [N, F, .]: what the search for anomalies has learned

    def map(self, change: Callable[[Tensor], Tensor]) -> "Carry":
        """With `change` applied to every tensor: to move them, or to add or repeat nodes."""
        return Carry.from_tensors({name: change(value) for name, value in self.to_tensors().items()})

    def of_draw(self, draw: int) -> "Carry":
        """As one posterior draw of a variational model sees it."""
        return replace(self, filtered={depth: states[:, [draw]] for depth, states in self.filtered.items()})

    def to_tensors(self) -> Tensors:
        """By the names that saved streams use."""
        tensors = {name: value for name in _SINGLE if (value := getattr(self, name)) is not None}
        for name in _BY_DEPTH:
            tensors |= {f"{name}.{depth}": value for depth, value in getattr(self, name).items()}
        return tensors | add_prefix("past.", self.regressors)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Carry":
        fields: dict[str, Any] = {name: tensors.get(name) for name in _SINGLE}
        for name in _BY_DEPTH:
            fields[name] = {int(depth): value for depth, value in take_prefixed(f"{name}.", tensors).items()}
        return cls(regressors=take_prefixed("past.", tensors), **fields)


NO_PAST = Carry()
