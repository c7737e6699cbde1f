"""A stand-in for a GPU, so that machines without one find tensors that are on the wrong device.

It is a PyTorch device of its own that computes on the CPU. Like CUDA, it refuses to mix its tensors
with the host's, or to give them to NumPy. It says nothing about CUDA's kernels or their speed.

Registering a device cannot be undone, so it needs a process of its own:

    python tests/on_device/stand_in.py tests/on_device/run_bound.py
"""

import runpy
import sys
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from scatterscope.core import devices

_setup_privateuseone_for_python_backend("standin")
DEVICE = torch.device("standin", 0)
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16]
aten = torch.ops.aten
#: These take indices from the host, or copy between the two.
MIXING = {
    aten.index,
    aten.index_put_,
    aten.index_put,
    aten._index_put_impl_,
    aten.copy_,
    aten._to_copy,
}
#: The "seconds" in calls that use the device, and its "operations", "uploads" and "downloads".
usage = Counter()


class OnStandIn(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        tensor.values_ = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnStandIn({self.values_})"

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return compute(function, arguments, keywords or {})


def is_host(leaf):
    return isinstance(leaf, torch.Tensor) and not isinstance(leaf, OnStandIn)


def is_stand_in(device):
    return device is not None and torch.device(device).type == DEVICE.type


def compute(function, arguments, keywords):
    usage["operations"] += 1
    if function is aten._conj.default:  # The wrapper has no lazy conjugate.
        return OnStandIn(arguments[0].values_.conj_physical())
    leaves = tree_leaves((arguments, keywords))
    from_host = [t for t in leaves if is_host(t) and t.ndim]
    if from_host and function.overloadpacket not in MIXING:
        raise RuntimeError(f"{function} got tensors on both the host and the device.")
    if any(isinstance(leaf, torch.Generator) for leaf in leaves):
        raise RuntimeError(f"{function} got a generator of the host.")
    copy = function.overloadpacket in {aten.copy_, aten._to_copy}
    if not copy and from_host and is_host(arguments[0]):
        raise RuntimeError(f"{function} indexes a tensor of the host by one of the device.")
    down = keywords.get("device") == torch.device("cpu") or (
        function is aten.copy_.default and is_host(arguments[0])
    )
    usage["uploads"] += bool(from_host) and not down
    usage["downloads"] += down or function is aten._local_scalar_dense.default

    def on_host(leaf):
        if isinstance(leaf, OnStandIn):
            return leaf.values_
        return torch.device("cpu") if isinstance(leaf, torch.device) else leaf

    plain, named = tree_map(on_host, (arguments, keywords))
    result = function(*plain, **named)
    if down:
        return result
    result = tree_map(lambda t: OnStandIn(t) if type(t) is torch.Tensor else t, result)
    if not isinstance(arguments[0], OnStandIn) or function is aten._to_copy.default:
        return result
    return return_and_correct_aliasing(function, arguments, keywords, result)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if is_stand_in(keywords.get("device")):
            return compute(function, arguments, keywords)
        return function(*arguments, **keywords)


class FromData(TorchFunctionMode):
    """These calls make their tensors below the dispatcher."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        start, before = time.thread_time(), usage["operations"]
        result = self.call(function, arguments, keywords or {})
        usage["seconds"] += (time.thread_time() - start) * (usage["operations"] > before)
        return result

    def call(self, function, arguments, keywords):
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], OnStandIn):
            return arguments[0].values_.new_tensor(*arguments[1:], **keywords).to(DEVICE)
        if function in {torch.tensor, torch.as_tensor} and is_stand_in(keywords.get("device")):
            return function(*arguments, **keywords | {"device": None}).to(DEVICE)
        if function in {torch.Tensor.__getitem__, torch.Tensor.__setitem__}:
            parts = arguments[1] if type(arguments[1]) is tuple else (arguments[1],)
            parts = [torch.tensor(p) if isinstance(p, list | np.ndarray) else p for p in parts]
            values = [torch.tensor(v) if np.isscalar(v) else v for v in arguments[2:]]
            arguments = (arguments[0], tuple(parts), *values)
        return function(*arguments, **keywords)


def plain_fabric(device, processes):
    """Lightning knows no such device, and with one process has little to do."""
    return SimpleNamespace(
        device=device,
        global_rank=0,
        world_size=processes,
        is_global_zero=True,
        setup_module=lambda module: module.to(device),
        backward=torch.Tensor.backward,
        all_reduce=lambda value: value,
        broadcast=lambda value: value,
    )


@contextmanager
def stand_in():
    """Within this block, the device that it gives can be passed to scatterscope's functions."""
    usage.clear()
    with (
        mock.patch.object(devices, "_available", lambda: [str(DEVICE)]),
        mock.patch("scatterscope.learn.loop._fabric", plain_fabric),
        Factories(),
        FromData(),
    ):
        yield str(DEVICE)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        run = runpy.run_path(path)["run"]
        expected = run("cpu")
        with stand_in() as device:
            np.testing.assert_allclose(run(device), expected, rtol=0.02, err_msg=path)
        assert usage["operations"], f"{path} computed nothing on the device."
        print(path, dict(usage))
