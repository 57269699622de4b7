"""The robust filter that follows each series' level, scale and seasonal profile. docs/maths.md describes it.

It runs on the CPU, one feature at a time. A *chain* is a node, or one of its copies when paths are drawn. A *plain*
value is one less its seasonal part.
"""

import math
from typing import NamedTuple

from probgraph._core.typing import Array
from probgraph.kernels.cpu.compiling import entry, inlined, inner

# A chain's state. Zeros describe one with no past.
COUNT, AGE, GAP = 0, 1, 2  # values seen; the same since the last level shift; steps since the last value
MEDIAN, REACH = 3, 4  # an average that no one value moves far; the mean distance from the level
SCALE, RECENT_SCALE, STREAK = 5, 6, 7  # mean sizes of errors; large errors in a row
LOW, HIGH, MOMENTUM, CLIMB = 8, 9, 10, 11  # the values' range; the mean of recent changes; their sum since a shift
RISE, FALL, LAST_ERROR, TIME_AWAY = 12, 13, 14, 15  # evidence of a shift; steps in a row far from the level
LEAST, MOST, FAMILIAR_LOW, FAMILIAR_HIGH = 16, 17, 18, 19  # the plain values' range; the same before the time away
LOADING, LAST_VALUE, LAST_EFFECT, EFFECT_SQUARES, CROSS, VALUE_SQUARES, N_CHANGES = 20, 21, 22, 23, 24, 25, 26
HABITS = 27  # two sums for each of N_HABITS regressions of the errors on a column
N_HABITS = 2
# Then comes its memory of plain values: the level, the lags and the decayed averages. Last is the same memory of the
# fitted effect, by which the first is corrected when the loading changes.
LEVEL = HABITS + 2 * N_HABITS
LAGS = LEVEL + 1
N_FURTHER_COLUMNS = 2 + N_HABITS  # of a chain's own, after those that the filter has slopes for
# What training says about a node. IS_KNOWN is 1 if it was there, and 0 if these are guesses. IS_STEADY is 1 if it
# kept its level over several graphs, so that it can be expected to in the next.
CENTRE, SPREAD, STEP, USUAL_LOW, USUAL_HIGH, IS_KNOWN, IS_STEADY = range(7)
# A slot of a seasonal table. Its excess is the factor on the scale, less 1.
SHIFT, EXCESS, VISITS = range(3)
# What a row of the result holds beside the regressors.
OFFSET, STRETCH, ACCEPTED, ERROR, UNIT, SEASONAL = range(N_RESULTS := 6)
N_SENT = 3

_MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard Gaussian
_LARGE_ERROR, _LARGEST_ERROR = 6.0, 30.0  # deviations; a fit learns from none larger than the second
_LEVEL_SHARE, _REACH_SHARE, _SCALE_SHARE, _RECENT_SHARE = 0.002, 0.01, 0.03, 0.3  # the least that a new value gets
_RECENT_WEIGHT = 0.25  # of the recent scale, in a prediction's deviation
_FAR, _FARTHEST_SENT = 3.0, 5.0  # reaches
_SHIFT_EVIDENCE, _YOUNG_LEVEL, _LONG_AWAY = 11.0, 20, 30
_BRIEF_ABSENCE = 4  # steps away from the level that are an outage or a holiday, and no shift
_MEDIAN_SHARE, _MEDIAN_PULL, _SCALE_PULL = 0.4, 1.5, 2.2  # a pull is the most scales by which one value draws
_GRAIN = 0.3  # the deviation of rounding to whole numbers
_HABIT_RIDGE = 50.0
_WILD = 3.0  # times as far as a value is believed, beyond which a fit takes it for missing
_LOADING_DECAY, _LOADING_RIDGE = 0.95, 5.0
_SETTLED = 100  # values


class Settings(NamedTuple):
    """What all chains of a feature share."""

    slopes: Array  # of the filter's own prediction: on the scale, the lags and the averages
    decays: Array
    widening: Array  # of a prediction, by the length of the gap before it
    gains: Array  # [tables, 2]: how many visits a slot's prior is worth, and the least share of a new visit
    count_root: int  # the root that was taken of counts; 0 for other values
    n_drawn: int  # how far into a drawn path the steps are; 0 for real values


@inner
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inner
def _grain(expected: float, count_root: int) -> float:
    """The deviation that rounding adds to a root. It is less where a 0 is all but sure, as on a night's empty roads."""
    if not count_root:
        return 0.0
    return _GRAIN * _clip(0.6 + 2 * expected, 0.6, 1.0) / max(expected, 1.0) ** (count_root - 1)


@inner
def _begin(state: Array, usual: Array, value: float, effect: float, is_drawn: bool) -> None:
    """Take a chain's first value. A drawn chain has no data to learn from, and so starts settled."""
    is_known, is_settled = usual[IS_KNOWN] > 0, is_drawn or usual[IS_STEADY] > 0
    if is_drawn:
        value = _clip(value, usual[USUAL_LOW], usual[USUAL_HIGH])
    state[COUNT] = state[AGE] = _SETTLED if is_settled else 1
    state[LOADING], state[LAST_VALUE], state[LAST_EFFECT] = usual[IS_KNOWN], value, effect
    plain = value - state[LOADING] * effect
    effect_level = (LEVEL + len(state)) // 2
    state[LEVEL:effect_level], state[effect_level:] = plain, effect
    state[MEDIAN] = state[LEAST] = state[MOST] = state[FAMILIAR_LOW] = state[FAMILIAR_HIGH] = plain
    if is_settled and is_known:
        state[LEVEL], state[effect_level] = usual[CENTRE], 0
        state[LEAST] = state[FAMILIAR_LOW] = usual[USUAL_LOW]
        state[MOST] = state[FAMILIAR_HIGH] = usual[USUAL_HIGH]
    state[SCALE] = state[RECENT_SCALE] = usual[STEP]
    state[REACH] = _MEAN_SIZE * usual[SPREAD]
    state[LOW] = min(value, usual[USUAL_LOW]) if is_known or is_drawn else value
    state[HIGH] = max(value, usual[USUAL_HIGH]) if is_known or is_drawn else value


@inlined
def _remember(state: Array, level: int, value: float, n_lags: int, decays: Array, share: float) -> None:
    """Add a value to the memory that begins at `level`. `share` is the least that it gets of any average."""
    for lag in range(level + n_lags, level + 1, -1):
        state[lag] = state[lag - 1]
    if n_lags:
        state[level + 1] = value
    for index in range(len(decays)):
        average = level + 1 + n_lags + index
        state[average] += max(share, 1 - decays[index]) * (value - state[average])
    state[level] += max(share, _LEVEL_SHARE) * (value - state[level])


@inlined
def _push(state: Array, plain: float, effect: float, pull: float, n_lags: int, decays: Array, n_unseen: float) -> None:
    """Add a step to both memories, and to the median, which it draws by at most `pull`."""
    share = 1 / (state[AGE] + n_unseen)
    _remember(state, LEVEL, plain, n_lags, decays, share)
    _remember(state, LAGS + n_lags + len(decays), effect, n_lags, decays, share)
    state[MEDIAN] += _MEDIAN_SHARE * _clip(plain - state[MEDIAN], -pull, pull)


@inner
def _confined(state: Array, value: float, n_ahead: float) -> float:
    """A value that nobody saw stays near the range of those seen, which may go on growing as it has."""
    room = (state[HIGH] - state[LOW]) / 4 + _LARGE_ERROR * state[SCALE] + 12 * abs(state[MOMENTUM])
    climb = state[CLIMB] - _clip(state[CLIMB], -4 * state[SCALE], 4 * state[SCALE])  # beyond what noise gives
    trend = 3 * n_ahead * climb / (state[AGE] + _YOUNG_LEVEL)
    return _clip(value, state[LOW] - room + min(trend, 0.0), state[HIGH] + room + max(trend, 0.0))


@inner
def _believed(state: Array, usual: Array, value: float, expected: float, deviation: float) -> float:
    """A value is drawn in if it is both far from the prediction and well outside the range so far."""
    if state[COUNT] < 3 and usual[IS_KNOWN] == 0:
        return value
    margin, room = (state[HIGH] - state[LOW]) / 2, _LARGE_ERROR * deviation
    nearest = _clip(value, min(expected - room, state[LOW] - margin), max(expected + room, state[HIGH] + margin))
    if abs(value - expected) > _WILD * abs(nearest - expected):  # and the wilder it is, the less it says
        return expected + _WILD * (nearest - expected) ** 2 / (value - expected)
    return nearest


@inner
def _has_shifted(state: Array, plain: float, errors: float) -> bool:
    """Whether the series has stayed after a jump, or passed Page's test, somewhere it has not come back from before."""
    distance, last_error = plain - state[LEVEL], state[LAST_ERROR]
    state[LAST_ERROR], errors = errors, _clip(errors, -_LARGE_ERROR, _LARGE_ERROR)
    state[RISE], state[FALL] = max(0.0, state[RISE] + errors - 0.5), max(0.0, state[FALL] - errors - 0.5)
    if abs(distance) < _FAR * state[REACH]:
        state[TIME_AWAY], state[FAMILIAR_LOW], state[FAMILIAR_HIGH] = 0, state[LEAST], state[MOST]
        return False
    state[TIME_AWAY] += 1
    low, high = state[FAMILIAR_LOW], state[FAMILIAR_HIGH]
    is_familiar = abs(plain - (low + high) / 2) < high - low
    if is_familiar and abs(state[LEVEL] - (low + high) / 2) > high - low:  # the last shift was a false one
        return True
    has_jumped = math.copysign(1, distance) * last_error > _LARGE_ERROR
    if state[TIME_AWAY] <= _BRIEF_ABSENCE and (is_familiar or not has_jumped):  # an outage, or a wave
        return False
    has_drifted = (state[RISE] if distance > 0 else state[FALL]) > _SHIFT_EVIDENCE and errors * distance > 0
    is_new = not low - state[REACH] < plain < high + state[REACH]
    return (has_jumped or has_drifted) and (is_new or state[AGE] < _YOUNG_LEVEL or state[TIME_AWAY] > _LONG_AWAY)


@inner
def _restart(state: Array, plain: float, deviation: float, n_lags: int, is_wild: bool) -> None:
    """Forget the level from before a shift. After a wild one, the range moves along."""
    if is_wild:
        state[LOW] += plain - state[LEVEL]
        state[HIGH] += plain - state[LEVEL]
        state[LEAST] = state[MOST] = plain
    for lag in range(LAGS, LAGS + n_lags):
        if abs(state[lag] - plain) > _LARGE_ERROR * deviation:
            state[lag] = plain
    state[LEVEL] = state[MEDIAN] = plain
    state[AGE], state[RECENT_SCALE] = 1, min(state[RECENT_SCALE], 3 * state[SCALE])
    state[RISE] = state[FALL] = state[LAST_ERROR] = state[TIME_AWAY] = state[MOMENTUM] = state[CLIMB] = 0


@inner
def _learn_sizes(state: Array, usual: Array, value: float, plain: float, size: float, errors: float) -> None:
    """`size` is that of the error. A large one moves the scale little, and each further one twice as much."""
    count, is_known = state[COUNT], usual[IS_KNOWN] > 0
    if count == 2 and not is_known and size > 0:  # a new node's first change says more than any guess
        state[SCALE] = state[RECENT_SCALE] = state[REACH] = 2 * size
    early = min(2 / (count + (3 if is_known else 1)), 0.9)
    most = float(1 << min(int(state[STREAK]), 20)) if count > 3 or is_known else math.inf
    after_shift = 1 / (state[AGE] + 5)  # the noise may have changed with the level
    share = max(early, after_shift, _SCALE_SHARE * _clip(state[STREAK] - 1, 1.0, 10.0))
    scale = state[SCALE] + share * (min(size, most * _SCALE_PULL * state[SCALE]) - state[SCALE])
    reach = state[REACH] + max(early, _REACH_SHARE) * (
        min(abs(plain - state[LEVEL]), most * 4 * state[REACH]) - state[REACH]
    )
    state[SCALE] = max(scale, 0.02 * reach, (1e-3 if is_known else 1e-8) * usual[STEP], 1e-12 * abs(state[LEVEL]))
    state[REACH] = max(reach, state[SCALE] / 2)
    state[STREAK] = state[STREAK] + 1 if abs(errors) > _LARGE_ERROR / 2 else max(state[STREAK] - 1, 0.0)
    state[LOW], state[HIGH] = min(state[LOW], value), max(state[HIGH], value)
    state[LEAST], state[MOST] = min(state[LEAST], plain), max(state[MOST], plain)


@inner
def _learn_loading(state: Array, usual: Array, value: float, effect: float) -> float:
    """How much of the fitted effect the node shows, by a robust ridge regression of one's changes on the other's.

    Returns the change in that loading.
    """
    change, expected, before = value - state[LAST_VALUE], effect - state[LAST_EFFECT], state[LOADING]
    weight = state[SCALE] / max(abs(change - before * expected), state[SCALE])  # Huber's
    if usual[IS_KNOWN] > 0:  # it returns to 1, whereas a new node has nothing to fall back on
        for field in (EFFECT_SQUARES, CROSS, VALUE_SQUARES, N_CHANGES):
            state[field] *= _LOADING_DECAY
    state[EFFECT_SQUARES] += weight * expected * expected
    state[CROSS] += weight * expected * change
    state[VALUE_SQUARES] += weight * change * change
    state[N_CHANGES] += 1
    if state[EFFECT_SQUARES] > 0 and state[N_CHANGES] > 4:
        noise = (state[VALUE_SQUARES] - state[CROSS] ** 2 / state[EFFECT_SQUARES]) / (state[N_CHANGES] - 1)
        ridge = max(noise, 0.0) * _LOADING_RIDGE
        state[LOADING] = (state[CROSS] + ridge * usual[IS_KNOWN]) / (state[EFFECT_SQUARES] + ridge)
    return state[LOADING] - before


@inner
def _reload(state: Array, change: float, n_lags: int, width: int) -> None:
    """Correct the memory, of that `width`, for a `change` in the loading. Else the change would pass for a jump."""
    for index in range(LEVEL, LEVEL + width):
        state[index] -= change * state[index + width]
    state[MEDIAN] -= change * state[LEVEL + width + _habit_column(1, n_lags, width)]


@inner
def _learn_profile(table: Array, slots: Array, gains: Array, error: float, ratio: float) -> float:
    """Give each of the step's slots its share of the error, and return their sum. `ratio` is error over scale."""
    total = 0.0
    for index in range(len(slots)):
        slot = table[slots[index]]
        share = max(1 / (slot[VISITS] + gains[index, 0]), gains[index, 1]) * (error - total)
        slot[SHIFT] += share
        total += share
        change = 1 + max(1 / (slot[VISITS] + 15), _SCALE_SHARE) * (min(ratio, 4.0) - 1)
        slot[EXCESS] = _clip((1 + slot[EXCESS]) * change, 0.05, 5.0) - 1
        ratio /= change
        slot[VISITS] += 1
    return total


@inner
def _habit_column(habit: int, n_lags: int, n_slopes: int) -> int:
    """The latest lag, or the first average."""
    return min(1 + habit * n_lags, n_slopes - 1)


@inner
def _learn_habits(state: Array, columns: Array, n_lags: int, n_slopes: int, errors: float, deviation: float) -> None:
    """How much more or less persistent the node is than the shared slopes say."""
    for habit in range(N_HABITS):
        column = _clip(columns[_habit_column(habit, n_lags, n_slopes)] / deviation, -20.0, 20.0)
        state[HABITS + 2 * habit] += column * errors
        state[HABITS + 2 * habit + 1] += column * column


@inlined
def _regressors(state: Array, factor: float, slopes: Array, n_lags: int, columns: Array) -> float:
    """Write the chain's own columns, and return the filter's prediction of the distance from the level."""
    columns[0] = factor * state[SCALE]
    expected = slopes[0] * columns[0]
    for index in range(1, len(slopes)):
        columns[index] = state[LEVEL + index] - state[LEVEL]
        expected += slopes[index] * columns[index]
    # A signed square, so that a series may turn back faster near the edge of its range, as an epidemic does.
    latest = columns[1] if len(slopes) > 1 else 0.0
    columns[len(slopes)] = latest * min(abs(latest) / (state[HIGH] - state[LOW] + state[SCALE]), 1.5)
    for habit in range(N_HABITS):
        slope = state[HABITS + 2 * habit] / (state[HABITS + 2 * habit + 1] + _HABIT_RIDGE)
        columns[len(slopes) + 1 + habit] = slope * columns[_habit_column(habit, n_lags, len(slopes))]
    columns[len(slopes) + 1 + N_HABITS] = state[MEDIAN] - state[LEVEL]
    return expected


@inner
def _first_step(
    state: Array, usual: Array, settings: Settings, value: float, effect: float, columns: Array, row: Array
) -> None:
    """Predict a chain's first value from training alone. A known node's begins late, if its first two are wild."""
    columns[: len(settings.slopes) + N_FURTHER_COLUMNS], columns[0] = 0, usual[STEP]
    row[SEASONAL] = usual[IS_KNOWN] * effect
    row[OFFSET], row[UNIT] = usual[CENTRE] + row[SEASONAL], 0
    row[STRETCH] = max(usual[SPREAD], usual[STEP], _GRAIN if settings.count_root else 0.0)
    if math.isnan(value):
        return
    if abs(value - row[OFFSET]) > _WILD * _LARGE_ERROR * row[STRETCH]:
        row[ACCEPTED] = math.nan
        if usual[IS_KNOWN] > 0 and state[STREAK] < 2:
            state[STREAK] += 1
            return
    _begin(state, usual, value, effect, settings.n_drawn > 0)


@inlined
def _step(
    state: Array,
    usual: Array,
    table: Array,
    slots: Array,
    settings: Settings,
    value: float,
    effect: float,
    is_last: bool,
    columns: Array,
    row: Array,
) -> float:
    """Predict a step of a chain that has a past, and then take its value in. Returns that as a plain one, or NaN."""
    slopes, decays, widening, gains, count_root, n_drawn = settings
    n_lags, seasonal, factor = len(slopes) - 1 - len(decays), state[LOADING] * effect, 1.0
    for slot in slots:
        seasonal += table[slot, SHIFT]
        factor *= 1 + table[slot, EXCESS]
    factor, widened = max(factor, 0.05), widening[min(int(state[GAP]), len(widening) - 1)]
    expected = state[LEVEL] + seasonal + _regressors(state, factor, slopes, n_lags, columns)
    scale = state[SCALE] + _RECENT_WEIGHT * (state[RECENT_SCALE] - state[SCALE])
    grain = _grain(expected, count_root)
    deviation = math.sqrt((factor * widened * scale / _MEAN_SIZE) ** 2 * (1 + 1 / state[AGE]) + grain**2)
    row[OFFSET], row[SEASONAL], row[STRETCH], row[UNIT] = state[LEVEL] + seasonal, seasonal, deviation, state[REACH]
    if is_last:
        return math.nan
    pull = _MEDIAN_PULL * factor * state[SCALE]
    if math.isnan(value):
        state[GAP] += 1
        n_unseen = state[GAP] + n_drawn
        _push(state, _confined(state, expected, n_unseen) - seasonal, effect, pull, n_lags, decays, n_unseen)
        return math.nan

    believed = _confined(state, value, n_drawn) if n_drawn else _believed(state, usual, value, expected, deviation)
    error, plain = believed - expected, believed - seasonal
    row[ERROR] = _clip(error, -_LARGEST_ERROR * deviation, _LARGEST_ERROR * deviation)
    if row[ERROR] != value - expected:
        row[ACCEPTED] = expected + row[ERROR]
    is_unsettled = abs(state[LAST_ERROR]) > _LARGEST_ERROR  # the regressors then dwarf the scale, and would rule a fit
    if abs(value - expected) > _WILD * abs(error) or is_unsettled:
        row[ACCEPTED] = row[ERROR] = math.nan
    recent = min(abs(error) / factor, _LARGE_ERROR * state[SCALE]) if n_drawn else abs(error) / factor
    state[RECENT_SCALE] += _RECENT_SHARE * (recent - state[RECENT_SCALE])
    for lag in range(min(int(state[GAP]), n_lags)):  # the guesses in a gap lean towards what ended it
        state[LAGS + lag] += error * (1 - (lag + 1) / (state[GAP] + 1))
    if not n_drawn:  # drawn values teach nothing, or paths would feed on their own noise
        state[COUNT] += 1
        state[AGE] += 1
        size = abs(value - expected) / factor / widened
        errors = math.copysign(_MEAN_SIZE * size / math.sqrt(state[SCALE] ** 2 + grain**2), value - expected)
        if _has_shifted(state, value - seasonal, errors):
            _restart(state, value - seasonal, deviation, n_lags, believed != value)
            believed, plain = value, value - seasonal
        else:
            if state[GAP] == 0 and believed == value and effect != 0:
                change = _learn_loading(state, usual, value, effect)
                _reload(state, change, n_lags, len(slopes))
                plain -= change * effect
            bounded = _clip(error, -4 * deviation, 4 * deviation)
            _learn_habits(state, columns, n_lags, len(slopes), bounded / deviation, deviation)
            plain -= _learn_profile(table, slots, gains, bounded, abs(error) / (factor * state[SCALE]))
            most = abs(state[MOMENTUM]) + 4 * state[SCALE]  # a jump is no trend
            change = _clip(plain - state[LAGS], -most, most) if n_lags else 0.0
            state[MOMENTUM] += _RECENT_SHARE * (change - state[MOMENTUM])
            state[CLIMB] += change
        _learn_sizes(state, usual, believed, plain, size, errors)
        state[LAST_VALUE], state[LAST_EFFECT] = believed, effect
    state[GAP] = 0
    _push(state, plain, effect, pull, n_lags, decays, n_drawn)
    return plain


@entry
def track(
    first: int,
    stop: int,
    values: Array,
    effects: Array,
    slots: Array,
    usuals: Array,
    settings: Settings,
    states: Array,
    tables: Array,
    columns: Array,
    rows: Array,
    sent: Array,
) -> None:
    """Run nodes `first` to `stop` over `values` [T, chains], changing `states` [chains, .] and `tables` [N, slots, 3].

    `effects` [T + 1, N] and `slots` [T + 1, origins, tables] are known in advance. Row t of `columns` and `rows`
    [T + 1, chains, .] predicts step t from those before it; `sent` [T, chains, N_SENT] is for the neighbours. Where
    these three have fewer rows, the last is overwritten.
    """
    n_copies, n_decays = len(states) // len(usuals), len(settings.decays)
    n_lags = len(settings.slopes) - 1 - n_decays
    for step in range(len(values) + 1):
        is_last = step == len(values)
        step_columns, step_rows = columns[min(step, len(columns) - 1)], rows[min(step, len(rows) - 1)]
        step_sent = sent[min(step, len(sent) - 1)]
        for node in range(first, stop):
            usual, effect, own_slots = usuals[node], effects[step, node], slots[step, node % slots.shape[1]]
            for chain in range(node * n_copies, (node + 1) * n_copies):
                state, own, row = states[chain], step_columns[chain], step_rows[chain]
                value, plain = math.nan if is_last else values[step, chain], math.nan
                row[ACCEPTED], row[ERROR] = value, math.nan
                if state[COUNT] > 0:
                    plain = _step(state, usual, tables[node], own_slots, settings, value, effect, is_last, own, row)
                else:
                    _first_step(state, usual, settings, value, effect, own, row)
                if is_last:
                    continue
                if math.isnan(plain):
                    step_sent[chain] = math.nan
                    continue
                before = state[LAGS + 1] if n_lags > 1 else state[LEVEL]
                average = state[LAGS + n_lags] if n_decays else state[LEVEL]
                for index, recent in enumerate((plain, before, average)):
                    distance = (recent - state[LEVEL]) / state[REACH]
                    step_sent[chain, index] = _clip(distance, -_FARTHEST_SENT, _FARTHEST_SENT)
