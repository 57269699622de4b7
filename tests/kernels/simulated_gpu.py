"""A GPU that is not there, for checking where tensors are placed and counting what a real one would be asked to do.

Tensors keep their values in ordinary memory, and a mark on their storage says that they are on the card. What CUDA
would refuse raises here too. The kernels' numbers come from numba. Backward passes are not checked.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from probgraph import kernels
from probgraph.kernels import placement
from probgraph.kernels.cpu import launch as cpu

CARD = torch.device("cuda", 0)
LARGEST_QUEUED_COPY = 65_536  # bytes that CUDA takes from ordinary memory without waiting
MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "backward", "grad", "_has_compatible_shallow_copy_type"}
NO_SCALARS = {"cat", "stack"}  # other calls take a CPU tensor with no axes as a number
# Their results have a size, or are a number, that the host must wait for.
WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim", "equal"}
NO_LAUNCH = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "lift_fresh", "_local_scalar_dense"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_card", False)


def put_on_card(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().is_on_card = True
    return value


def names_card(device):
    return torch.device(device).type == "cuda"


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_on_card = names_card(device)

    def manual_seed(self, seed):
        return super().manual_seed(seed + self.is_on_card)  # a card draws other numbers


class SimulatedGPU(TorchFunctionMode):
    """`launches` and `waits` count by name, if `is_counting`. In a wait, the host lets the card catch up."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits, self.is_counting = Counter(), Counter(), False
        self.free_bytes, self.n_kernel_calls = 10**10, 0

    def count(self, job):
        """The launches and the waits of `job()`."""
        self.launches, self.waits, self.is_counting = Counter(), Counter(), True
        job()
        self.is_counting = False
        return +self.launches, +self.waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("__get__", "__set__"):
            return self._attribute(function, *args)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args[0], args[1:], kwargs)
        if name in ("numpy", "__array__") and is_on_card(args[0]):
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        if name in ("tensor", "as_tensor", "new_tensor"):  # made on the host, and then copied
            like = [arg for arg in args if isinstance(arg, Tensor)][:1]
            device = kwargs.pop("device", None) or (CARD if like and is_on_card(like[0]) else "cpu")
            made = function(*args, **kwargs)
            if like and name != "new_tensor" and is_on_card(like[0]):
                put_on_card(made)
            return self._moved("to", made, (device,), {})

        tensors = tensors_in([args, kwargs])
        on_card = any(map(is_on_card, tensors))
        if on_card:
            self._check_mixing(name, args, tensors)
        if kwargs.get("device") is not None:
            on_card, kwargs["device"] = names_card(kwargs["device"]), "cpu"
        if (generator := kwargs.get("generator")) and getattr(generator, "is_on_card", False) != on_card:
            raise RuntimeError(f"{name} has its generator on another device than its tensors.")
        if not on_card or name in ("backward", "grad"):
            return function(*args, **kwargs)
        if name == "tolist" or (name in ("copy_", "__setitem__") and not all(map(is_on_card, tensors))):
            self.waits[name] += 1
        with Counting(self) if self.is_counting else ExitStack():
            result = function(*args, **kwargs)
        return result if name == "copy_" else put_on_card(result)

    def _attribute(self, function, tensor, *value):
        name, result = function.__self__.__name__, function(tensor, *value)
        if name in ("device", "is_cuda", "is_cpu") and is_on_card(tensor):
            return {"device": CARD, "is_cuda": True, "is_cpu": False}[name]
        return put_on_card(result) if name == "grad" and is_on_card(tensor) else result

    def _moved(self, name, tensor, args, kwargs):
        copy, was_on_card = kwargs.pop("copy", False), is_on_card(tensor)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args if name == "to" else [name], **kwargs)
        if args and isinstance(args[0], Tensor):
            on_card = is_on_card(args[0])
        else:
            on_card = was_on_card if device is None else names_card(device)
        result = tensor.to(dtype or tensor.dtype, copy=copy or on_card != was_on_card)
        if result is not tensor and (on_card or was_on_card) and tensor.numel():
            self.launches["copy"] += 1
            is_queued = on_card and non_blocking and result.nbytes <= LARGEST_QUEUED_COPY
            self.waits["copy"] += on_card != was_on_card and not is_queued
        return put_on_card(result) if on_card else result

    def _check_mixing(self, name, args, tensors):
        if name in ("__getitem__", "__setitem__"):
            target, indices, values = args[0], tensors_in(args[1]), tensors_in(args[2:])
            if not indices:  # a plain copy
                return
            tensors = [target, *values, *filter(is_on_card, indices)]  # the host's indices serve on either
        is_in_place = name.endswith("_") and not name.endswith("__") and isinstance(args[0], Tensor)
        for tensor in () if name in MAY_MIX else tensors:
            is_number = not tensor.ndim and name not in NO_SCALARS and not (is_in_place and tensor is args[0])
            if not is_on_card(tensor) and not is_number:
                raise RuntimeError(f"{name} got tensors on two devices: the CPU's has shape {list(tensor.shape)}.")

    def backend(self, device):
        """In place of `kernels._backend`."""
        if device.type == "cpu":
            return cpu

        def kernel(name):
            def run(*args):
                self.n_kernel_calls += 1
                if self.is_counting:
                    self._launch_nothing(name, args)
                with DisableTorchFunction():
                    chains, _, evidence = args[:3]  # the backend moves the transitions itself
                    assert all(map(is_on_card, tensors_in([chains, evidence]))), f"{name} got a tensor from the CPU."
                    return put_on_card(getattr(cpu, name)(*args))

            return run

        return SimpleNamespace(**{name: kernel(name) for name in ("forward", "forward_backward", "viterbi")})

    def _launch_nothing(self, name, args):
        """Run the GPU's own code around its kernels, to count it."""
        from probgraph.kernels.gpu import launch as gpu

        def launch(kernel, _, *tensors, **__):
            with DisableTorchFunction():
                assert all(map(is_on_card, tensors_in(tensors))), f"{kernel.__name__} got a tensor from the CPU."
            self.launches[kernel.__name__] += 1

        with patch.object(gpu, "_launch", launch):
            getattr(gpu, name)(*args)


class Counting(TorchDispatchMode):
    """Sees the operations that one call on the card comes down to."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if not operation.is_view and name not in NO_LAUNCH:
            self.gpu.launches[name] += 1
        has_mask = name.startswith("index") and any(index.dtype == torch.bool for index in tensors_in(args[1]))
        if name in WAITING or has_mask or operation == torch.ops.aten.repeat_interleave.Tensor:
            self.gpu.waits[name] += 1
        return operation(*args, **(kwargs or {}))


@contextmanager
def simulated_gpu():
    """Within this, torch reports one working card."""
    gpu = SimulatedGPU()
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_name": lambda device=None: "a simulated GPU",
        "get_device_properties": lambda device=None: SimpleNamespace(uuid="the only card"),
        "is_current_stream_capturing": lambda: False,
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "mem_get_info": lambda device=None: (gpu.free_bytes, 8 * 10**10),
    }
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.object(torch.version, "cuda", "13.0"),
        patch.object(torch, "Generator", Generator),
        patch.object(kernels, "_backend", gpu.backend),
        patch.object(placement, "find_spec", lambda name: name),
        gpu,
    ):
        placement._own_fault.cache_clear()
        try:
            yield gpu
        finally:
            placement._own_fault.cache_clear()
