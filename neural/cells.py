"""The parts that all networks share: graph filters, gates, the time loop and the output head."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from probgraph.neural.snapshots import Snapshots

# A tensor, None, or a tuple of states. None is also the state before the first step.
State: TypeAlias = Any
HIDDEN_SCORE = -1e30  # not quite -inf, so that a window with nothing in it gives numbers
_ENCODER_BIAS = 0.5
_LARGEST_PEEPHOLE = 0.1  # at the start


class Output(NamedTuple):
    """What a network gives for a run of steps."""

    embedding: Tensor  # [T, n_outputs, D]
    prediction: Tensor  # [T, n_outputs, K]
    state: State  # give it to the next call to carry on


class Network(nn.Module):
    """`network(snapshots, state=None)` gives an `Output`, whose row t uses the steps up to t.

    A subclass writes `encode`. A linear layer, `head`, then makes the predictions.

    Parameters
    ----------
    width : int
        Of the embeddings.
    n_predicted : int
        Values predicted per node and step.

    Examples
    --------
    >>> class Identity(pg.neural.cells.Network):
    ...     def encode(self, data, state):
    ...         return data.x[:, : data.n_outputs], None
    >>> Identity(3, 1).head
    Linear(in_features=3, out_features=1, bias=True)
    """

    hops: int | None = None  # how many edges away a node's result can depend on, if that is bounded
    couples_nodes = False  # whether even nodes with no path between them affect each other

    def __init__(self, width: int, n_predicted: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, n_predicted)

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        """Embed a run of steps.

        Parameters
        ----------
        data : Snapshots
            The values and edges.
        state : State
            From the run before, or None at the start.

        Returns
        -------
        embedding : Tensor of shape (T, data.n_outputs, width)
            Row t may use only the steps up to t.
        state : State
            After the last step.
        """
        raise NotImplementedError

    def forward(self, data: Snapshots, state: State = None) -> Output:
        embedding, state = self.encode(data, state)
        return Output(embedding, self.head(embedding), state)


def detached(state: State) -> State:
    """The same state, with no gradient flowing back through it."""
    if isinstance(state, tuple):
        return tuple(map(detached, state))
    return None if state is None else state.detach()


def scan(
    step: Callable[..., tuple[Tensor, ...]], inputs: Iterable[Tensor], state: tuple[Tensor, ...], present: Tensor | None
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Run `step(t, *inputs at t, *state)`; stack the first tensor of each state. An absent node keeps its state."""
    firsts = []
    for index, row in enumerate(zip(*(values.unbind() for values in inputs), strict=True)):
        new = step(index, *row, *state)
        if present is not None:
            is_present = present[index, : len(state[0])]
            new = tuple(torch.where(is_present, after, before) for after, before in zip(new, state, strict=True))
        state = new
        firsts.append(state[0])
    return torch.stack(firsts), state


@dataclass(frozen=True)
class Filter:
    """A polynomial basis in graph operators. With no operator, just the values themselves."""

    operators: tuple[str, ...] = ()
    order: int = 1  # powers 0 to order - 1

    @property
    def n_terms(self) -> int:
        return 1 + len(self.operators) * (self.order - 1)

    def __call__(self, data: Snapshots, values: Tensor, step: int | None = None) -> Tensor:
        terms = [values]
        for kind in self.operators:
            operator, powers = data.operator(kind), [values]
            for power in range(1, self.order):
                moved = operator(powers[-1], step)
                powers.append(2 * moved - powers[-2] if kind == "chebyshev" and power > 1 else moved)
            terms += powers[1:]
        return torch.cat(terms, -1) if len(terms) > 1 else values


PLAIN = Filter()


class Cell(nn.Module):
    """`cell(data, inputs, state)` runs over time. The inputs' share of the gates is computed for all steps first."""

    n_states = 1

    def __init__(self, width: int, hidden: int, gates: tuple[int, ...], on_input: Filter, on_state: Filter) -> None:
        super().__init__()
        self.hidden, self.on_input, self.on_state = hidden, on_input, on_state
        self.from_input = nn.ModuleList(nn.Linear(width * on_input.n_terms, count * hidden) for count in gates)
        self.from_state = nn.ParameterList(
            torch.empty(hidden * on_state.n_terms, count * hidden).uniform_(-1, 1) / (hidden * on_state.n_terms) ** 0.5
            for count in gates
        )

    def drives(self, data: Snapshots, inputs: Tensor) -> list[Tensor]:
        """The inputs' share of each group of gates, [T, N, gates * hidden]."""
        filtered = self.on_input(data, inputs)
        return [layer(filtered) for layer in self.from_input]

    def stepper(self, data: Snapshots) -> Callable[..., tuple[Tensor, ...]]:
        """A function from (step, *drives, *state) to the next state."""
        raise NotImplementedError

    def forward(self, data: Snapshots, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        state = state or (inputs.new_zeros(inputs.shape[1], self.hidden),) * self.n_states
        return scan(self.stepper(data), self.drives(data, inputs), state, data.present)


class GRU(Cell):
    """Cho et al.'s form, which resets the state before multiplying it. Gates: (update, reset), then the candidate.

    `cell(data, inputs, state)` takes inputs [T, N, width], and gives states [T, N, hidden] and the last state.

    Parameters
    ----------
    width, hidden : int
        Values per node in the input, and in the state.
    on_input, on_state : Filter
        Graph filters that come before the products. By default, none.

    Examples
    --------
    >>> pg.neural.cells.GRU(3, 8).hidden
    8
    """

    def __init__(self, width: int, hidden: int, on_input: Filter = PLAIN, on_state: Filter = PLAIN) -> None:
        super().__init__(width, hidden, (2, 1), on_input, on_state)

    def stepper(self, data: Snapshots) -> Callable[..., tuple[Tensor, ...]]:
        for_gates, for_candidate = self.from_state

        def step(index: int, gates: Tensor, candidate: Tensor, hidden: Tensor) -> tuple[Tensor]:
            update, reset = gates.addmm(self.on_state(data, hidden, index), for_gates).sigmoid_().chunk(2, 1)
            candidate = candidate.addmm(self.on_state(data, reset * hidden, index), for_candidate).tanh_()
            return (torch.lerp(candidate, hidden, update),)

        return step


class LSTM(Cell):
    """Called as `GRU` is. Gates: input, forget, output, then the candidate.

    Parameters
    ----------
    width, hidden : int
        Values per node in the input, and in the state.
    on_input, on_state : Filter
        Graph filters that come before the products. By default, none.
    peepholes : bool
        Whether the three gates see the memory.

    Examples
    --------
    >>> pg.neural.cells.LSTM(3, 8).hidden
    8
    """

    n_states = 2

    def __init__(
        self, width: int, hidden: int, on_input: Filter = PLAIN, on_state: Filter = PLAIN, peepholes: bool = False
    ) -> None:
        super().__init__(width, hidden, (1, 1, 1, 1), on_input, on_state)
        self.peepholes = None
        if peepholes:
            self.peepholes = nn.Parameter(torch.empty(3, hidden).uniform_(-_LARGEST_PEEPHOLE, _LARGEST_PEEPHOLE))
        with torch.no_grad():
            self.get_parameter("from_input.1.bias").add_(1)  # remember, until taught otherwise

    def stepper(self, data: Snapshots) -> Callable[..., tuple[Tensor, ...]]:
        weights = list(self.from_state)
        peepholes = None if self.peepholes is None else self.peepholes.unbind()

        def gate(index: int, total: Tensor, memory: Tensor) -> Tensor:
            return (total if peepholes is None else total.addcmul_(peepholes[index], memory)).sigmoid_()

        def step(index: int, *rest: Tensor) -> tuple[Tensor, Tensor]:
            *drives, hidden, memory = rest
            filtered = self.on_state(data, hidden, index)
            write, keep, show, new = (drive.addmm(filtered, w) for drive, w in zip(drives, weights, strict=True))
            memory = torch.addcmul(gate(1, keep, memory) * memory, gate(0, write, memory), new.tanh_())
            return gate(2, show, memory) * memory.tanh(), memory

        return step


class MLP(nn.Module):
    """Stands in for a cell in the networks that have no memory."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden))

    def forward(self, data: Snapshots, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        return self.layers(inputs), None


def encoder(width: int, hidden: int, recurrent: bool) -> nn.Module:
    """One that a ReLU follows, so its outputs start above 0."""
    module = GRU(width, hidden) if recurrent else MLP(width, hidden)
    nn.init.constant_(module.get_parameter("from_input.1.bias" if recurrent else "layers.2.bias"), _ENCODER_BIAS)
    return module


def with_history(data: Snapshots, values: Tensor, window: int, state: State) -> tuple[Tensor, Tensor, State]:
    """`values` [T, N, D] after the window - 1 steps before them; 0 where those count, else -inf; the state."""
    counts = torch.ones_like(values[..., :1]) if data.present is None else data.present[:, : values.shape[1]]
    both = torch.cat([values, counts], 2)
    both = torch.cat([both.new_zeros(window - 1, *both.shape[1:]) if state is None else state, both])
    recent, counted = both[..., :-1], both[..., -1:].detach()
    return recent, (1 - counted) * HIDDEN_SCORE, both[len(values) :]
