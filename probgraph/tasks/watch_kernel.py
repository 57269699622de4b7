"""What one step's forecast cannot see: runs of one value, shifts that stay, and silence. docs/maths.md describes it.

It runs on the CPU. Each series learns what is usual from its own past, in a state of fixed size. A *surprise* is minus
the logarithm of a probability.
"""

import math
from typing import NamedTuple

from probgraph._core.typing import Array
from probgraph.kernels.cpu.compiling import entry, inner

# A series' state. Zeros describe one with no past.
COUNT, LAST, RESOLUTION = range(3)  # values seen; the latest; the smallest change so far
RUN, RUN_SURPRISE, REPEATS = range(3, 6)  # repeats in a row; the sum of their surprises; all repeats so far
# The resting value is the one that begins most runs, by Boyer and Moore's vote.
REST, VOTES, REST_RUNS, REST_STEPS, REST_REPEATS = range(6, 11)
# A drift is a distance from a slow average, over its mean size. A regression tells how the series drifts with the rest.
SLOW, SLOW_REACH, CROSS, SQUARES = range(11, 15)
LEVEL, REACH = 15, 16  # of the values less what they share: an average, and the mean distance from it
# A shift: its steps so far; the surprise of the first; the level and reach before it; the sum of distances from that.
LENGTH, ONSET, BASE, BASE_REACH, DISTANCES = range(17, 22)
TESTED, SHIFTED = 22, 23  # steps that could look like a shift, and that did
SILENCE, LONGEST_SILENCE, MISSED = range(24, 27)
N_FIELDS = 27
# What is given of each value. The plain one is less its seasonal part, and the side is 1 above the median, else -1.
TAIL, SIDE, MASS, VALUE, PLAIN = range(5)
# What is found. The last two are those of a shift.
SURPRISE, REASON, BEFORE, REACH_BEFORE = range(N_FINDINGS := 4)
OUTLIER, STUCK, SHIFT, SILENT = range(4)

_SHORT_PAST = 30  # changes of value
_FEWEST_RESTS = 3  # runs, before a value counts as one that the series rests at
_SLOW_SHARE, _LEVEL_SHARE, _REACH_SHARE = 0.01, 0.04, 0.005  # the least that a new value gets
_PULL = 4.0  # the most reaches by which one value draws an average
_MEAN_SIZE, _RIDGE = math.sqrt(2 / math.pi), 5.0
_FEWEST_VALUES, _SETTLED = 10, 50  # a spread from training is worth the second, which a shift's test needs
_LONGEST_SHIFT = 30  # steps, after which it is the new level
_JUMP, _ALARM, _CERTAIN = -math.log(0.05), -math.log(0.002), 40.0
_ONSET_WEIGHT, _DISTANCE_WEIGHT = 0.35, 0.75
_RARE_SHIFTS = 0.007  # where more of the steps look like a shift, its probability grows in proportion
_LONGEST_EVIDENCE = 8  # steps of a shift; they follow each other, and so count as their square root
_RELIABLE = 0.05  # the largest share of steps that a series misses, if each of its silences is worth an alert


class Everyone(NamedTuple):
    """What all nodes together show of a feature."""

    drifts: float  # their sum, at this step
    n_drifts: int
    resolution: float  # the smallest change so far, which shows how finely values are recorded
    shift_discount: float  # of a shift's surprise, where shifts are common


@inner
def _run_surprise(state: Array, value: float, mass: float) -> float:
    """Of the run of one value that ends here. A repeat is as likely as the model says, or as the past has shown."""
    is_first, change, was_resting = state[COUNT] == 0, abs(value - state[LAST]), state[LAST] == state[REST]
    state[LAST] = value
    if is_first:
        return 0.0
    if change > 0:
        state[RESOLUTION] = min(change, state[RESOLUTION]) if state[RESOLUTION] else change
        state[RUN] = state[RUN_SURPRISE] = 0
        state[REST_STEPS] += was_resting
        return 0.0
    repeats, count = state[REPEATS] - state[RUN], state[COUNT]
    # In a short past, the run itself shows that runs may be usual.
    own_repeats = (state[RUN] + 1) * min(1.0, _SHORT_PAST / (count - state[REPEATS]))
    if state[REST_RUNS] < _FEWEST_RESTS + (was_resting and state[RUN] > 0):
        share = (repeats + own_repeats) / count
    elif was_resting:
        share = state[REST_REPEATS] / state[REST_STEPS]
    else:
        share = (repeats - state[REST_REPEATS] + own_repeats) / (count - state[REST_STEPS])
    chance = max(mass, share)
    if state[RUN] == 0:
        if state[VOTES] == 0 and not was_resting:
            state[REST], state[REST_RUNS], state[REST_STEPS], state[REST_REPEATS], was_resting = value, 0, 0, 0, True
        state[VOTES] += 1 if was_resting else -1
        state[REST_RUNS] += was_resting
    state[RUN] += 1
    state[REPEATS] += 1
    state[REST_STEPS] += was_resting
    state[REST_REPEATS] += was_resting
    if chance < 0.5:  # the likeliest thing is no surprise, however often it happens
        state[RUN_SURPRISE] -= math.log(chance)
    return state[RUN_SURPRISE]


@inner
def _far_surprise(distance: float, reach: float, n_values: float) -> float:
    """Of a mean of values lying so far from the level, by the tail of a Student's t with 4 degrees of freedom."""
    squared = n_values * (distance / reach) ** 2
    cosine = math.sqrt(squared / (squared + 4))
    return -math.log(max((1 - cosine) ** 2 * (1 + cosine / 2), 1e-30))


@inner
def _follow_shift(state: Array, value: float, surprise: float, side: float, is_settled: bool) -> tuple[float, float]:
    """The value's own surprise, which is less if it only ends an excursion; and that of the shift that it prolongs.

    A shift begins with a jump, and lasts while the values keep half of their mean distance from the level before it.
    """
    if state[LENGTH] > 0:
        distance, mean = value - state[BASE], state[DISTANCES] / state[LENGTH]
        if distance / mean > 0.5 and state[LENGTH] < _LONGEST_SHIFT:
            state[LENGTH] += 1
            state[DISTANCES] += distance
            n_values = math.sqrt(min(state[LENGTH], _LONGEST_EVIDENCE))
            of_distance = _far_surprise(state[DISTANCES] / state[LENGTH], state[BASE_REACH], n_values)
            of_shift = _ONSET_WEIGHT * state[ONSET] + _DISTANCE_WEIGHT * of_distance
            if side * mean > 0:
                state[ONSET] = max(state[ONSET], min(surprise, _CERTAIN))
            if state[LENGTH] == _LONGEST_SHIFT:
                state[LEVEL] = value
            return surprise, of_shift
        state[LENGTH] = 0
        if state[ONSET] > _ALARM and side * mean < 0:
            surprise = min(surprise, _far_surprise(distance, state[BASE_REACH], 1.0))
    if surprise > _JUMP and side * (value - state[LEVEL]) > 0 and is_settled and state[REACH] > 0:
        state[LENGTH], state[ONSET], state[DISTANCES] = 1, min(surprise, _CERTAIN), value - state[LEVEL]
        state[BASE], state[BASE_REACH] = state[LEVEL], state[REACH]
    return surprise, 0.0


@inner
def _learn_average(state: Array, average: int, value: float, least_share: float, spread: float) -> None:
    """Update that field, and its reach in the next one. `spread` is the series' deviation in training, or 0."""
    count, reach = state[COUNT], average + 1
    if count == 0:
        state[average], state[reach] = value, _MEAN_SIZE * spread
        return
    distance, n_sizes = value - state[average], count + _SETTLED * (spread > 0)
    if n_sizes > 2 and state[reach] > 0:
        distance = min(max(distance, -_PULL * state[reach]), _PULL * state[reach])
    state[reach] += max(1 / n_sizes, _REACH_SHARE) * (abs(distance) - state[reach])
    state[average] += max(1 / (count + 1), least_share) * distance


@inner
def _drift(state: Array, plain: float) -> float:
    """NaN if it is unknown."""
    if math.isnan(plain) or state[SLOW_REACH] == 0:
        return math.nan
    return min(max((plain - state[SLOW]) / state[SLOW_REACH], -_PULL), _PULL)


@inner
def _shared_part(state: Array, plain: float, everyone: Everyone) -> float:
    """How much of the value the other nodes explain."""
    own = _drift(state, plain)
    if math.isnan(own) or everyone.n_drifts < 2:
        return 0.0
    others = (everyone.drifts - own) / (everyone.n_drifts - 1)
    shared = state[CROSS] / (state[SQUARES] + _RIDGE) * others * state[SLOW_REACH]
    state[CROSS] += own * others
    state[SQUARES] += others * others
    return shared


@inner
def _has_fallen_silent(state: Array) -> bool:
    """True once in a silence: at its first step or, if gaps are usual for the series, once it is the longest yet."""
    state[SILENCE] += 1
    is_reliable = state[MISSED] <= _RELIABLE * state[COUNT]
    return state[SILENCE] == (1 if is_reliable else state[LONGEST_SILENCE] + 1)


@inner
def _survey(states: Array, given: Array) -> Everyone:
    """From one feature's `states` [N, .] and what is `given` [N, .] at this step."""
    drifts, n_drifts, finest, n_shifted, n_values = 0.0, 0, 1e300, 0.0, 1.0
    for node in range(len(states)):
        state = states[node]
        drift = _drift(state, given[node, PLAIN])
        if not math.isnan(drift):
            drifts, n_drifts = drifts + drift, n_drifts + 1
        if state[RESOLUTION] > 0:
            finest = min(finest, state[RESOLUTION])
        n_shifted, n_values = n_shifted + state[SHIFTED], n_values + state[TESTED]
    return Everyone(drifts, n_drifts, finest, math.log(max(1.0, n_shifted / n_values / _RARE_SHIFTS)))


@inner
def _judge(state: Array, own: Array, spread: float, everyone: Everyone, is_discrete: bool, found: Array) -> None:
    """Give a value the greatest of its three surprises."""
    surprise, of_shift, shared = -math.log(own[TAIL]), 0.0, _shared_part(state, own[PLAIN], everyone)
    if not math.isnan(own[PLAIN]):  # categories have no level
        is_settled = state[COUNT] >= (_FEWEST_VALUES if spread > 0 else _SETTLED)
        surprise, of_shift = _follow_shift(state, own[PLAIN] - shared, surprise, own[SIDE], is_settled)
        state[TESTED] += is_settled
        state[SHIFTED] += of_shift > _JUMP
        of_shift -= everyone.shift_discount
        _learn_average(state, LEVEL, own[PLAIN] - shared, _LEVEL_SHARE, spread)
        _learn_average(state, SLOW, own[PLAIN], _SLOW_SHARE, spread)
    # Halved, so that chance repeats add only about level**2 to the false alarms at any level.
    of_run = _run_surprise(state, own[VALUE], own[MASS] * (1.0 if is_discrete else everyone.resolution)) / 2
    state[COUNT] += 1
    found[SURPRISE], found[BEFORE], found[REACH_BEFORE] = surprise, state[BASE] + shared, state[BASE_REACH]
    if of_shift > max(surprise, _JUMP):
        found[SURPRISE], found[REASON] = of_shift, SHIFT
    if of_run > found[SURPRISE]:
        found[SURPRISE], found[REASON] = of_run, STUCK


@entry
def watch(given: Array, spreads: Array, is_discrete: bool, states: Array, found: Array) -> None:
    """From `given` [T, N, F, 5] and `spreads` [N, F], fill `found` [T, N, F, .] and change `states` [N, F, .]."""
    n_steps, n_nodes, n_features, _ = given.shape
    for step in range(n_steps):
        for feature in range(n_features):
            everyone = _survey(states[:, feature], given[step, :, feature])
            for node in range(n_nodes):
                own, state, result = given[step, node, feature], states[node, feature], found[step, node, feature]
                result[:], result[REASON] = 0, OUTLIER
                if math.isnan(own[VALUE]):
                    if state[COUNT] > 0 and _has_fallen_silent(state):
                        result[REASON] = SILENT
                    continue
                state[LONGEST_SILENCE] = max(state[LONGEST_SILENCE], state[SILENCE])
                state[MISSED] += state[SILENCE]
                state[SILENCE] = 0
                _judge(state, own, spreads[node, feature], everyone, is_discrete, result)
