import numpy as np
import pytest
import torch

from probgraph._core.memory import aligned_empty
from probgraph._core.tensors import sorting_order


@pytest.mark.parametrize("n_values", [1, 7, 100, 12345])
def test_arrays_start_on_a_cache_line(n_values):
    arrays = [aligned_empty((n_values, 3), np.dtype("f4")) for _ in range(8)]
    assert {(array.ctypes.data % 64, array.shape) for array in arrays} == {(0, (n_values, 3))}


@pytest.mark.parametrize("bits", [2, 55, 56, 57, 62])
def test_sorting_is_stable_on_both_sides_of_where_keys_would_overflow(bits):
    limit = 2**bits - 1
    keys = np.random.default_rng(0).choice([0, 1, limit // 2, limit], 100)
    assert sorting_order(torch.tensor(keys), limit).tolist() == sorted(range(100), key=lambda place: keys[place])
