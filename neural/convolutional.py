"""The networks of the HMM4G paper's baselines. docs/neural.md gives their equations."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from probgraph.neural.cells import GRU, LSTM, Cell, Network, State, scan, with_history
from probgraph.neural.snapshots import Snapshots, total_by

_DEPTH = 2  # of the graph convolutions in T-GCN, DyGrAE, EvolveGCN and MPNN-LSTM
_LEAKY_SLOPE = 0.2
_POWER_ITERATIONS = 30


class CellNetwork(Network):
    """One cell whose gates are graph filters: DCRNN, the two GCRNs and GC-LSTM."""

    def __init__(self, cell: Cell, n_predicted: int) -> None:
        super().__init__(cell.hidden, n_predicted)
        self.cell = cell

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        return self.cell(data, data.x, state)


class TGCNNetwork(Network):
    """Two graph convolutions, then a GRU. With a `window`, A3T-GCN's attention over the GRU's recent states."""

    def __init__(self, width: int, n_predicted: int, hidden: int, window: int | None = None) -> None:
        super().__init__(hidden, n_predicted)
        self.first, self.second = nn.Linear(width, hidden), nn.Linear(hidden, hidden)
        self.cell, self.window = GRU(hidden, hidden), window
        if window:
            self.scores = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        carried, history = state or (None, None)
        convolve = data.operator("gcn")
        convolved = self.second(convolve(self.first(convolve(data.x)).relu_()))
        states, carried = self.cell(data, convolved, carried)
        if not self.window:
            return states, (carried, None)
        recent, mask, history = with_history(data, states, self.window, history)
        shares = (self.scores(recent) + mask).unfold(0, self.window, 1).softmax(3).unbind(3)
        mixed = torch.zeros_like(states)
        for lag, share in enumerate(shares):
            mixed = mixed.addcmul(share, recent[lag : lag + len(states)])
        return mixed, (carried, history)


class DyGrAENetwork(Network):
    """A gated graph network within each step, then an LSTM per node."""

    def __init__(self, width: int, n_predicted: int, hidden: int) -> None:
        super().__init__(hidden, n_predicted)
        self.lift, self.gate, self.cell = nn.Linear(width, hidden), GRU(hidden, hidden), LSTM(hidden, hidden)

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        nodes, step = self.lift(data.x), self.gate.stepper(data)
        for _ in range(_DEPTH):
            drives = self.gate.drives(data, data.operator("sum")(nodes).flatten(0, 1))
            nodes = step(0, *drives, nodes.flatten(0, 1))[0].view(nodes.shape)
        return self.cell(data, nodes, state)


class EvolveGCNNetwork(Network):
    """A cell evolves each column of each convolution's weights: a GRU fed the top nodes (H), or an LSTM (O)."""

    def __init__(self, width: int, n_predicted: int, hidden: int, *, reads_nodes: bool) -> None:
        super().__init__(hidden, n_predicted)
        self.couples_nodes = reads_nodes
        widths = [width] + [hidden] * (_DEPTH - 1)
        self.cells = nn.ModuleList(GRU(size, size) if reads_nodes else LSTM(size, size) for size in widths)
        self.starts = nn.ParameterList(torch.randn(hidden, size) / size**0.5 for size in widths)
        self.rankings = nn.ParameterList(torch.randn(size) for size in widths if reads_nodes)

    def _summary(self, data: Snapshots, nodes: Tensor, ranking: Tensor) -> Tensor:
        """[T, hidden, width]: the top nodes, each scaled by its score; zeros where there are too few."""
        count, scores = self.head.in_features, nodes @ (ranking / ranking.norm())
        if data.present is not None:
            scores = scores.masked_fill(~data.present[..., 0], -torch.inf)
        top, index = scores.topk(min(count, scores.shape[1]), 1)
        chosen = nodes.take_along_dim(index[..., None], 1) * (top.tanh() * top.isfinite())[..., None]
        return nn.functional.pad(chosen, (0, 0, 0, count - top.shape[1]))

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        nodes, after = data.x, []
        for depth, (cell, start) in enumerate(zip(self.cells, self.starts, strict=True)):
            assert isinstance(cell, Cell)
            before = state[depth] if state else (start, torch.zeros_like(start))[: cell.n_states]
            if self.couples_nodes:
                drives = cell.drives(data, self._summary(data, nodes, self.rankings[depth]))
                weights, last = scan(cell.stepper(data), drives, before, None)
            else:
                weights, last = scan(_on_its_own_output(cell, data), [data.x], before, None)
            nodes = nn.functional.leaky_relu(data.operator("gcn")(nodes) @ weights.mT, _LEAKY_SLOPE)
            after.append(last)
        return nodes, tuple(after)


def _on_its_own_output(cell: Cell, data: Snapshots) -> Callable[..., tuple[Tensor, ...]]:
    """A step for `scan` in which the cell's input is its own last output."""
    step = cell.stepper(data)
    return lambda index, _, *state: step(index, *cell.drives(data, state[0]), *state)


class MPNNLSTMNetwork(Network):
    """Two normalised convolutions feed two LSTMs, whose states join the input."""

    def __init__(self, width: int, n_predicted: int, hidden: int) -> None:
        super().__init__(2 * hidden + width, n_predicted)
        self.layers = nn.ModuleList(nn.Linear(size, hidden) for size in (width, hidden))
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden) for _ in range(_DEPTH))
        self.lower, self.upper = LSTM(_DEPTH * hidden, hidden), LSTM(hidden, hidden)

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        nodes = [data.x]
        for layer, norm in zip(self.layers, self.norms, strict=True):
            rows = layer(data.operator("gcn")(nodes[-1])).relu_().flatten(0, 1)
            counted = slice(None) if data.present is None else data.present.flatten()
            normalised = torch.zeros_like(rows)
            # One row has no spread, so it takes the running statistics.
            normalised[counted] = norm.train(self.training and len(rows[counted]) > 1)(rows[counted])
            nodes.append(normalised.unflatten(0, data.x.shape[:2]))
        lower, lower_state = self.lower(data, torch.cat(nodes[1:], 2), state and state[0])
        upper, upper_state = self.upper(data, lower, state and state[1])
        return torch.cat([lower, upper, data.x], 2), (lower_state, upper_state)


def _spectral_norms(data: Snapshots) -> Tensor:
    """[T], by power iteration."""
    senders, receivers, size = data.joined
    weights, n_nodes = data.edges.weights, data.x.shape[1]
    vector = weights.new_ones(size // n_nodes, n_nodes)
    for _ in range(_POWER_ITERATIONS):
        image = total_by(receivers, weights * nn.functional.normalize(vector).flatten()[senders], size)
        vector = total_by(senders, weights * image[receivers], size).view(-1, n_nodes)
    return vector.norm(dim=1).sqrt().expand(len(data.x))


class ReservoirNetwork(Network):
    """DynGESN: leaky layers of fixed random weights, each driven by its neighbours' previous states."""

    def __init__(
        self, width: int, n_predicted: int, hidden: int, n_layers: int, leak: float, radius: float, input_scale: float
    ) -> None:
        super().__init__(n_layers * hidden, n_predicted)
        self.leak = leak
        self.from_input = nn.ModuleList(nn.Linear(size, hidden) for size in [width] + [hidden] * (n_layers - 1))
        for parameter in self.from_input.parameters():
            nn.init.uniform_(parameter, -1, 1)
        self.from_state = nn.Parameter(torch.empty(n_layers, hidden, hidden).uniform_(-1, 1))
        with torch.no_grad():
            for depth, layer in enumerate(self.from_input):
                assert isinstance(layer, nn.Linear)
                layer.weight *= (input_scale if depth == 0 else 1) / layer.in_features**0.5
            self.from_state.mul_(radius / torch.linalg.eigvals(self.from_state).abs().amax(1)[:, None, None])
        self.requires_grad_(False)

    def stabilise(self, runs: list[Snapshots]) -> None:
        """Divide the recurrent weights by the graph's spectral norm, as a geometric mean over the steps with edges."""
        norms = torch.cat([_spectral_norms(data) for data in runs])
        if norms.any():
            self.from_state.div_(norms[norms > 0].log().mean().exp())

    def encode(self, data: Snapshots, state: State) -> tuple[Tensor, State]:
        nodes, after, gather = [data.x], [], data.operator("sum")
        for depth, (layer, weights) in enumerate(zip(self.from_input, self.from_state, strict=True)):

            def step(index: int, drive: Tensor, hidden: Tensor, weights: Tensor = weights) -> tuple[Tensor]:
                return (hidden.lerp(drive.addmm(gather(hidden, index), weights).tanh_(), self.leak),)

            drives = layer(nodes[-1])
            before = state[depth] if state else (torch.zeros_like(drives[0]),)
            states, last = scan(step, [drives], before, data.present)
            nodes.append(states)
            after.append(last)
        return torch.cat(nodes[1:], 2), tuple(after)
