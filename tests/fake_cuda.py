"""A fake CUDA device, which runs boldlens's CUDA classes without a GPU.

Its tensors are CPU tensors with a marked storage. They report `cuda:0`, and raise where CUDA
tensors would: when mixed with host tensors, converted to NumPy, or copied to or from the host
during a capture. A graph is a tape of operations on fixed memory. Capturing has no side effects,
and a replay runs none of the step's Python code. Real kernels, concurrency and speed are untested.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

FAKE_GPU_NAME = "Fake GPU"
GPU, HOST = torch.device("cuda:0"), torch.device("cpu")

_GPU_ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_HOST_READ_METHODS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__"}
_UNCHECKED_FUNCTIONS = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__", "__repr__"}
_SYNCHRONISING_OPERATIONS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}
_ORIGINAL = SimpleNamespace(
    autocast=torch.autocast,
    Generator=torch.Generator,
    group_tensors=torch._C._group_tensors_by_device_and_dtype,
)


def list_tensors(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for element in value for tensor in list_tensors(element)]
    return []


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "on_gpu")


def _is_cuda_device(device):
    return torch.device(device).type == "cuda"


class DeviceTracker(TorchFunctionMode):
    """Tracks each tensor's device through torch's Python-level calls."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        inputs = list_tensors([args, list(kwargs.values())])
        on_gpu = [is_on_gpu(tensor) for tensor in inputs]
        if name == "__get__" and on_gpu[0] and function.__self__.__name__ in _GPU_ATTRIBUTES:
            return _GPU_ATTRIBUTES[function.__self__.__name__]
        if name in _UNCHECKED_FUNCTIONS:
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._move_tensor(name, *args, **kwargs)
        if name == "device":
            return function(*args, **kwargs)
        if any(on_gpu):
            self._check_devices(name, inputs, on_gpu)
        to_gpu = on_gpu[0] if name == "copy_" else any(on_gpu)
        if kwargs.get("device") is not None:
            to_gpu = _is_cuda_device(kwargs["device"])
            kwargs = kwargs | {"device": HOST}
            if name in ("tensor", "as_tensor"):
                _raise_if_capturing("an upload")
        generator = kwargs.get("generator")
        if generator and isinstance(generator, FakeCudaGenerator) != to_gpu:
            raise RuntimeError(f"{name} has a generator on another device")
        result = function(*args, **kwargs)
        for tensor in list_tensors(result):
            if to_gpu:
                tensor.untyped_storage().on_gpu = True
            else:
                _raise_if_capturing(f"{name} on the host")
        return result

    def _check_devices(self, name, inputs, on_gpu):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _HOST_READ_METHODS:
            _raise_if_capturing("a host read")
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        for index, tensor in enumerate(inputs):
            if on_gpu[index]:
                continue
            is_written = index == 0 and is_in_place
            if name == "copy_" or (name in ("__getitem__", "__setitem__") and index):
                _raise_if_capturing("an upload" if index else "a host read")
            elif tensor.dim() or is_written:
                raise RuntimeError(f"{name} found tensors on two devices, cuda:0 and cpu")

    def _move_tensor(self, name, tensor, *args, **kwargs):
        if args and isinstance(args[0], Tensor):
            device = GPU if is_on_gpu(args[0]) else HOST
            dtype = args[0].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        else:
            device, dtype = HOST, None
        to_gpu = is_on_gpu(tensor) if device is None else _is_cuda_device(device)
        changes_device = to_gpu != is_on_gpu(tensor)
        if changes_device:
            _raise_if_capturing("an upload" if to_gpu else "a host read")
        layout = kwargs.get("memory_format", torch.preserve_format)
        result = tensor.to(dtype or tensor.dtype, copy=changes_device, memory_format=layout)
        if to_gpu:
            result.untyped_storage().on_gpu = True
        return result


def _raise_if_capturing(action):
    if FakeGraph.is_capturing:
        raise RuntimeError(f"{action} is not permitted while a stream is capturing")


class FakeGraph(TorchDispatchMode):
    """A fake `torch.cuda.CUDAGraph`."""

    is_capturing = False

    def __init__(self):
        super().__init__()
        self.tape = []
        self._generator_states = []
        self._overwritten = []

    def register_generator_state(self, generator):
        assert torch.__version__ < "2.16", "deprecated"

    @contextmanager
    def capture(self, stream):
        self.stream = stream
        FakeGraph.is_capturing = True
        try:
            with self:
                yield
        finally:
            FakeGraph.is_capturing = False
            with torch._C.DisableTorchFunction():
                while self._overwritten:
                    Tensor.copy_(*self._overwritten.pop())
            for generator, state in reversed(self._generator_states):
                generator.set_state(state)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._record_operation(operation, args, kwargs or {})

    def _record_operation(self, operation, args, kwargs):
        name, schema = operation.__name__.split(".")[0], operation._schema
        indices = list_tensors(args[1]) if name == "index" else []
        if name in _SYNCHRONISING_OPERATIONS or any(index.dtype == torch.bool for index in indices):
            _raise_if_capturing("a host read")
        if generator := kwargs.get("generator"):
            self._generator_states.append((generator, generator.get_state()))
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        parameter_names = [parameter.name for parameter in schema.arguments]
        arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
        for parameter in schema.arguments:
            is_declared_write = parameter.alias_info and parameter.alias_info.is_write
            # Batch norm's schema does not declare that it writes its running statistics.
            if is_declared_write or parameter.name.startswith("running_"):
                written = list_tensors(arguments.get(parameter.name))
                self._overwritten += [(tensor.data, tensor.detach().clone()) for tensor in written]
        result = operation(*args, **kwargs)
        recorded_args = _create_aliases(args)
        recorded_kwargs = {key: _create_aliases(value) for key, value in kwargs.items()}
        outputs = [] if schema.is_mutable else _create_aliases(list_tensors(result))
        self.tape.append(
            (operation, recorded_args, recorded_kwargs, outputs, torch.is_grad_enabled())
        )
        return result

    def replay(self):
        with torch._C.DisableTorchFunction():
            for operation, args, kwargs, outputs, had_grad in self.tape:
                with torch.set_grad_enabled(had_grad):  # an LSTM keeps a workspace only then
                    results = list_tensors(operation(*args, **kwargs))
                for output, result in zip(outputs, results, strict=False):
                    output.copy_(result)


def _create_aliases(value):
    """Return aliases of the same memory, unaffected by later autograd or rebinding."""
    if isinstance(value, list | tuple):
        return [_create_aliases(element) for element in value]
    return value.data if isinstance(value, Tensor) else value


class FakeCudaGenerator(_ORIGINAL.Generator):
    """A random generator on the fake GPU."""


class GeneratorFactory(_ORIGINAL.Generator):
    def __new__(cls, device="cpu"):
        return FakeCudaGenerator() if _is_cuda_device(device) else _ORIGINAL.Generator()


class FakeStream:
    def __init__(self, device=None):
        self._query_count = 0

    def query(self):
        """Report busy on every other call, to exercise the code that waits."""
        self._query_count += 1
        return self._query_count % 2 == 0

    def synchronize(self):
        _raise_if_capturing("a synchronisation")


def _group_tensors(lists, with_indices=False):
    groups = _ORIGINAL.group_tensors(lists, with_indices)
    device = GPU if is_on_gpu(lists[0][0]) else HOST
    return {(device, dtype): group for (_, dtype), group in groups.items()}


@contextmanager
def enable_fake_cuda():
    """Patch torch to report one GPU with compute capability 7.5."""
    cuda_patches = {
        "device_count": lambda: 1,
        "device": lambda _: nullcontext(),
        "get_device_name": lambda _: FAKE_GPU_NAME,
        "get_device_capability": lambda _: (7, 5),
        "mem_get_info": lambda _: (2**36, 2**36),
        "memory_reserved": lambda _: 2**30,
        "empty_cache": lambda: None,
        "synchronize": lambda _=None: _raise_if_capturing("a synchronisation"),
        "Stream": FakeStream,
        "stream": lambda _: nullcontext(),
        "current_stream": FakeStream,
        "CUDAGraph": FakeGraph,
        "graph": FakeGraph.capture,
        "default_generators": (torch.default_generator,),
        "get_rng_state": lambda _: torch.get_rng_state(),
        "set_rng_state": lambda state, _: torch.set_rng_state(state),
    }

    def create_cpu_autocast(_, *args, **kwargs):
        return _ORIGINAL.autocast("cpu", *args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda_patches))
        stack.enter_context(
            patch.multiple(torch, Generator=GeneratorFactory, autocast=create_cpu_autocast)
        )
        stack.enter_context(
            patch.object(torch._C, "_group_tensors_by_device_and_dtype", _group_tensors)
        )
        stack.enter_context(patch.object(torch.backends.cudnn, "is_acceptable", lambda _: False))
        stack.enter_context(DeviceTracker())
        yield
