"""The part of the system's libbpf that the loader uses."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator, Mapping
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from witty_insight.errors import WittyError

_SIGNATURES = {
    "bpf_object__open_file": (c_void_p, [c_char_p, c_void_p]),
    "bpf_object__load": (c_int, [c_void_p]),
    "bpf_object__find_program_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_object__find_map_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_program__attach": (c_void_p, [c_void_p]),
    "bpf_program__attach_uprobe": (c_void_p, [c_void_p, c_bool, c_int, c_char_p, c_size_t]),
    "bpf_program__attach_cgroup": (c_void_p, [c_void_p, c_int]),
    "libbpf_get_error": (ctypes.c_long, [c_void_p]),
    "bpf_link__destroy": (c_int, [c_void_p]),
    "bpf_map__fd": (c_int, [c_void_p]),
    "bpf_map__key_size": (c_uint32, [c_void_p]),
    "bpf_map__value_size": (c_uint32, [c_void_p]),
    "bpf_map__max_entries": (c_uint32, [c_void_p]),
    "bpf_map_lookup_elem": (c_int, [c_int, c_char_p, c_char_p]),
    "bpf_map_update_elem": (c_int, [c_int, c_char_p, c_char_p, ctypes.c_uint64]),
    "bpf_map_delete_elem": (c_int, [c_int, c_char_p]),
    "bpf_map_get_next_key": (c_int, [c_int, c_char_p, c_char_p]),
}
# For loading an object in parts, which libbpf allows from 0.6 on.
_SIGNATURES_FOR_PARTS = {
    "bpf_object__next_program": (c_void_p, [c_void_p, c_void_p]),
    "bpf_object__next_map": (c_void_p, [c_void_p, c_void_p]),
    "bpf_program__name": (c_char_p, [c_void_p]),
    "bpf_program__set_autoload": (c_int, [c_void_p, c_bool]),
    "bpf_map__name": (c_char_p, [c_void_p]),
    "bpf_map__reuse_fd": (c_int, [c_void_p, c_int]),
}
_EVERY_PROCESS = -1


def _declare(library: ctypes.CDLL, signatures: Mapping[str, tuple[Any, Any]]) -> None:
    for name, (result, arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments


def find_library() -> tuple[str, ctypes.CDLL]:
    """Loads libbpf 1.x, or else the 0.x that distributions with kernel 5.10 still have."""
    for file in ("libbpf.so.1", "libbpf.so.0"):
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.CDLL(file, use_errno=True)
            _declare(library, _SIGNATURES)
            return file, library
    raise WittyError("libbpf cannot be loaded: install it (apt install libbpf1, dnf install libbpf)")


def _error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _check(result: int) -> None:
    if result:
        raise OSError(-result, os.strerror(-result))


def _each(following: Callable[[int, int | None], int | None], owner: int) -> Iterator[int]:
    member = None
    while member := following(owner, member):
        yield member


class Map:
    def __init__(self, library: ctypes.CDLL, pointer: int) -> None:
        self._library = library
        self.fd: int = library.bpf_map__fd(pointer)
        self.capacity: int = library.bpf_map__max_entries(pointer)
        self._key_size: int = library.bpf_map__key_size(pointer)
        self._value_size: int = library.bpf_map__value_size(pointer)

    def get(self, key: bytes) -> bytes | None:
        value = ctypes.create_string_buffer(self._value_size)
        return None if self._library.bpf_map_lookup_elem(self.fd, key, value) else value.raw

    def set(self, key: bytes, value: bytes) -> None:
        if self._library.bpf_map_update_elem(self.fd, key, value, 0):
            raise _error()

    def delete(self, key: bytes) -> None:
        self._library.bpf_map_delete_elem(self.fd, key)

    def is_empty(self) -> bool:
        return bool(
            self._library.bpf_map_get_next_key(self.fd, None, ctypes.create_string_buffer(self._key_size))
        )

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        # The kernel starts over when the last key has been deleted meanwhile, so a key can come twice.
        keys: dict[bytes, None] = {}
        key, following = None, ctypes.create_string_buffer(self._key_size)
        while not self._library.bpf_map_get_next_key(self.fd, key, following):
            key = following.raw
            keys[key] = None
        return ((key, value) for key in keys if (value := self.get(key)) is not None)


class BpfObject:
    """The loaded BPF programs and their maps. The kernel frees them when this process ends."""

    def __init__(self, path: Path, on_demand: tuple[str, ...] = ()) -> None:
        """Programs whose names start with one of `on_demand` are loaded together, when the first is attached."""
        self._path, (_, self._library) = path, find_library()
        try:
            _declare(self._library, _SIGNATURES_FOR_PARTS)
        except AttributeError:
            on_demand = ()
        self._on_demand = on_demand
        self._parts: dict[str, int] = {}
        self._object = self._load("")

    def map(self, name: str) -> Map:
        pointer = self._library.bpf_object__find_map_by_name(self._object, name.encode())
        return Map(self._library, self._pointer(pointer))

    def attach(self, program: str) -> int:
        """Attaches a program where its section says, and returns the handle that `detach` takes."""
        return self._pointer(self._library.bpf_program__attach(self._program(program)))

    def attach_uprobe(self, program: str, path: str, offset: int, *, on_return: bool) -> int:
        attachment = self._library.bpf_program__attach_uprobe(
            self._program(program), on_return, _EVERY_PROCESS, os.fsencode(path), offset
        )
        return self._pointer(attachment)

    def attach_to_cgroup(self, program: str, cgroup: Path) -> int:
        fd = os.open(cgroup, os.O_RDONLY)
        try:
            return self._pointer(self._library.bpf_program__attach_cgroup(self._program(program), fd))
        finally:
            os.close(fd)

    def detach(self, attachment: int) -> None:
        self._library.bpf_link__destroy(attachment)

    def _program(self, name: str) -> int:
        part = self._part_of(name)
        loaded = self._parts.get(part) or self._load(part)
        return self._pointer(self._library.bpf_object__find_program_by_name(loaded, name.encode()))

    def _part_of(self, program: str) -> str:
        return next((prefix for prefix in self._on_demand if program.startswith(prefix)), "")

    def _load(self, part: str) -> int:
        library = self._library
        opened = self._pointer(library.bpf_object__open_file(bytes(self._path), None))
        for program in _each(library.bpf_object__next_program, opened) if self._on_demand else ():
            name = library.bpf_program__name(program).decode()
            library.bpf_program__set_autoload(program, self._part_of(name) == part)
        for shared in _each(library.bpf_object__next_map, opened) if part else ():
            _check(library.bpf_map__reuse_fd(shared, self.map(library.bpf_map__name(shared).decode()).fd))
        _check(library.bpf_object__load(opened))
        self._parts[part] = opened
        return opened

    def _pointer(self, result: int | None) -> int:
        """Returns libbpf's pointer, or raises its error. Before 1.0, the error comes in place of the pointer."""
        if result is None:
            raise _error()
        _check(self._library.libbpf_get_error(result))
        return result
