"""The core, through the functions of native/interface.hpp. Calls into it release the GIL."""

from __future__ import annotations

import ctypes
import functools
import weakref
from array import array
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

# PyTorch has to be loaded first, so that the process has one OpenMP runtime.
import torch  # noqa: F401


class CoreError(RuntimeError):
    """The core has refused something, for the cause that this names."""


class Layout(NamedTuple):
    """A declaration has no strides, -1 for an open dim, and no dims if the rank is open too."""

    type: str
    dims: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    is_constant: bool = False


class OpenSize(NamedTuple):
    """In an attribute, it stands for one of the sizes that each compile is given."""

    number: int


class Op(NamedTuple):
    kind: str
    name: str
    inputs: tuple[int, ...]
    output: int
    attributes: Mapping[str, Any]


class _Layout(ctypes.Structure):
    _fields_ = [
        ("type", c_char_p),
        ("rank", c_int64),
        ("dims", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("is_constant", c_int64),
    ]


class _Attribute(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("word", c_char_p),
        ("number", c_double),
        ("count", c_int64),
        ("integers", POINTER(c_int64)),
        ("sizes", POINTER(c_int64)),
    ]


class _Op(ctypes.Structure):
    _fields_ = [
        ("kind", c_char_p),
        ("name", c_char_p),
        ("input_count", c_int64),
        ("inputs", POINTER(c_int64)),
        ("output", c_int64),
        ("attribute_count", c_int64),
        ("attributes", POINTER(_Attribute)),
    ]


class _Graph(ctypes.Structure):
    _fields_ = [
        ("fpmath", c_char_p),
        ("tensor_count", c_int64),
        ("tensors", POINTER(_Layout)),
        ("op_count", c_int64),
        ("ops", POINTER(_Op)),
        ("input_count", c_int64),
        ("port_count", c_int64),
        ("ports", POINTER(c_int64)),
    ]


class _Quantization(ctypes.Structure):
    _fields_ = [
        ("layout", POINTER(_Layout)),
        ("weights", c_void_p),
        ("bits", c_int64),
        ("group", c_int64),
        ("factors", c_void_p),
        ("input_sizes", c_void_p),
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("zero_points", c_void_p),
    ]


class CacheStatistics(ctypes.Structure):
    _fields_ = [("hits", c_uint64), ("fills", c_uint64), ("bytes", c_uint64)]


_library = ctypes.CDLL(str(Path(__file__).with_name("libgraft_python.so")))
_Observer = ctypes.CFUNCTYPE(None, c_char_p)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, f"graft_py_{name}")
    function.restype = result
    function.argtypes = arguments
    return function


_make_program = _function("make_program", c_char_p, c_void_p, c_void_p)
_free_program = _function("free_program", None, c_void_p)
_fusions = _function("fusions", c_char_p, c_void_p)
_compile = _function(
    "compile", c_char_p, c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_void_p, c_void_p
)
_free_executable = _function("free_executable", None, c_void_p)
_execute = _function("execute", c_char_p, c_void_p, c_void_p, c_void_p)
_handover_groups = _function("handover_groups", c_char_p, c_void_p, c_void_p)
_hand_over = _function("hand_over", c_char_p, c_void_p, c_void_p, c_void_p, c_int64, c_void_p)
_free_handover = _function("free_handover", None, c_void_p)
_make_owner = _function("make_owner", c_char_p, *[c_void_p] * 4, c_int64, c_void_p)
_free_owner = _function("free_owner", None, c_void_p)
_make_watch = _function("make_watch", c_char_p, c_void_p, c_void_p, c_void_p, c_int64, c_void_p)
_free_watch = _function("free_watch", None, c_void_p)
_fingerprints = _function("fingerprints", c_char_p, c_void_p, c_void_p)
_quantize = _function("quantize", c_char_p, c_void_p)
_cache_statistics = _function("cache_statistics", None, c_void_p)
forget: Callable[[int, int], None] = _function("forget", None, c_void_p, c_size_t)
"""Drops what was packed from constants in so many bytes from an address."""


def _check(cause: bytes | None) -> None:
    if cause is not None:
        raise CoreError(cause.decode(errors="replace"))


def _array(kind: Any, items: Sequence[Any] | None) -> Any:
    return None if items is None else (kind * len(items))(*items)


@functools.lru_cache(maxsize=256)
def _layout(layout: Layout) -> _Layout:
    """The layers of a model have equal ports, and a decoder brings new ones with each token."""
    return _Layout(
        type=layout.type.encode(),
        rank=-1 if layout.dims is None else len(layout.dims),
        dims=_array(c_int64, layout.dims),
        strides=_array(c_int64, layout.strides),
        is_constant=layout.is_constant,
    )


def _attribute(name: str, value: Any) -> _Attribute:
    if isinstance(value, str):
        return _Attribute(name=name.encode(), word=value.encode())
    if isinstance(value, float):
        return _Attribute(name=name.encode(), number=value)
    items = value if isinstance(value, list) else [value]
    return _Attribute(
        name=name.encode(),
        count=len(items),
        integers=_array(c_int64, [0 if isinstance(x, OpenSize) else x for x in items]),
        sizes=_array(c_int64, [x.number if isinstance(x, OpenSize) else -1 for x in items]),
    )


def _op(op: Op) -> _Op:
    return _Op(
        kind=op.kind.encode(),
        name=op.name.encode(),
        input_count=len(op.inputs),
        inputs=_array(c_int64, op.inputs),
        output=op.output,
        attribute_count=len(op.attributes),
        attributes=_array(_Attribute, [_attribute(*item) for item in op.attributes.items()]),
    )


class _Handle:
    """Owns what one of the core's functions makes."""

    def __init__(self, make: Any, free: Any, *arguments: Any) -> None:
        self._pointer = c_void_p()
        _check(make(*arguments, byref(self._pointer)))
        # Not at exit, when another thread may still be using it.
        weakref.finalize(self, free, self._pointer).atexit = False  # type: ignore[misc]


class Ports:
    """The layouts of some ports, converted once for many compiles."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.converted = _array(_Layout, [_layout(each) for each in layouts])


class Program(_Handle):
    """A graph as one partition. Tensors are numbered by their place in the list."""

    def __init__(
        self,
        tensors: Sequence[Layout],
        ops: Sequence[Op],
        inputs: Sequence[int],
        outputs: Sequence[int],
        fpmath: str,
    ) -> None:
        graph = _Graph(
            fpmath=fpmath.encode(),
            tensor_count=len(tensors),
            tensors=Ports(tensors).converted,
            op_count=len(ops),
            ops=_array(_Op, [_op(op) for op in ops]),
            input_count=len(inputs),
            port_count=len(inputs) + len(outputs),
            ports=_array(c_int64, [*inputs, *outputs]),
        )
        super().__init__(_make_program, _free_program, byref(graph))

    def fusions(self) -> list[str]:
        return str(_fusions(self._pointer).decode()).split()


class Executable(_Handle):
    """A program that is compiled for its inputs and outputs, which come in that order."""

    def __init__(
        self,
        program: Program,
        ports: Sequence[Ports],
        sizes: Sequence[int],
        threads: int,
        owner: Owner | None,
    ) -> None:
        self._port_count = sum(len(each.converted) for each in ports)
        layouts = b"".join(bytes(each.converted) for each in ports)
        arguments = (program._pointer, layouts, _array(c_int64, sizes), len(sizes), threads)
        super().__init__(_compile, _free_executable, *arguments, owner and owner._pointer)

    def handover_groups(self) -> list[list[int]]:
        """The ports that it packs, in the smallest groups that can be handed over."""
        by_port = _array(c_int64, [-1] * self._port_count)
        _check(_handover_groups(self._pointer, by_port))
        groups: dict[int, list[int]] = {}
        for port, group in enumerate(by_port):
            groups.setdefault(group, []).append(port)
        return [ports for group, ports in groups.items() if group >= 0]

    def run(
        self, addresses: array[int], observer: Callable[[bytes | None], None] | None = None
    ) -> None:
        """The observer gets the name of each kernel before it runs, and None after it."""
        callback = None if observer is None else _Observer(observer)
        _check(_execute(self._pointer, addresses.buffer_info()[0], callback))


class Handover(_Handle):
    """Some constants, packed for good. Their memory is never read again."""

    def __init__(self, executable: Executable, addresses_by_port: Mapping[int, int]) -> None:
        ports = _array(c_int64, list(addresses_by_port))
        addresses = _array(c_void_p, list(addresses_by_port.values()))
        arguments = (executable._pointer, ports, addresses, len(ports))
        super().__init__(_hand_over, _free_handover, *arguments)


class Handed(NamedTuple):
    handover: Handover
    member: int
    """Its place among the constants of that."""


class Owner(_Handle):
    """What the compiles of a program get in the place of constants that have been handed over."""

    def __init__(self, program: Program, by_port: Mapping[int, Handed]) -> None:
        lists = (
            _array(c_int64, list(by_port)),
            _array(c_void_p, [each.handover._pointer for each in by_port.values()]),
            _array(c_int64, [each.member for each in by_port.values()]),
        )
        super().__init__(_make_owner, _free_owner, program._pointer, *lists, len(by_port))


class Watch(_Handle):
    """Hashes tensors: all of each that `is_whole`, and a sample of the others."""

    def __init__(
        self, layouts: Sequence[Layout], addresses: Sequence[int], is_whole: Sequence[bool]
    ) -> None:
        self._count = len(layouts)
        lists = (Ports(layouts).converted, _array(c_void_p, addresses), _array(c_int64, is_whole))
        super().__init__(_make_watch, _free_watch, *lists, self._count)

    def fingerprints(self) -> array[int]:
        hashes = array("Q", [0]) * self._count
        _check(_fingerprints(self._pointer, hashes.buffer_info()[0]))
        return hashes


def quantize(layout: Layout, bits: int, group: int, addresses: Mapping[str, int]) -> None:
    """Of weights [N, K]. The addresses go by their names in `quantization_description_t`."""
    weights = ctypes.pointer(_layout(layout))
    _check(_quantize(byref(_Quantization(layout=weights, bits=bits, group=group, **addresses))))


def cache_statistics() -> CacheStatistics:
    statistics = CacheStatistics()
    _cache_statistics(byref(statistics))
    return statistics
