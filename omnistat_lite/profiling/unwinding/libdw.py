"""The functions of elfutils' libdw and libelf that we call."""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p

NAME = "libdw.so.1"
Die = c_void_p * 4  # a Dwarf_Die, which is one entry of the debug data
Attribute = c_void_p * 3

_P = c_void_p
_SIGNATURES: dict[str, tuple[type | None, ...]] = {  # the result, and then the parameters
    "elf_begin": (_P, c_int, c_int, _P),
    "elf_memory": (_P, _P, c_size_t),
    "dwfl_begin": (_P, _P),
    "dwfl_report_module": (_P, _P, c_char_p, c_uint64, c_uint64),
    "dwfl_report_end": (c_int, _P, _P, _P),
    "dwfl_attach_state": (c_bool, _P, _P, c_int, _P, _P),
    "dwfl_getthread_frames": (c_int, _P, c_int, _P, _P),
    "dwfl_thread_state_registers": (c_bool, _P, c_int, c_uint, _P),
    "dwfl_thread_state_register_pc": (None, _P, c_uint64),
    "dwfl_frame_pc": (c_bool, _P, _P, _P),
    "dwfl_module_getsymtab": (c_int, _P),
    "dwfl_module_addrinfo": (c_char_p, _P, c_uint64, _P, _P, _P, _P, _P),
    "dwfl_module_getdwarf": (_P, _P, _P),
    "dwfl_module_nextcu": (_P, _P, _P, _P),
    "dwarf_addrdie": (_P, _P, c_uint64, _P),
    "dwarf_dieoffset": (c_uint64, _P),
    "dwarf_getfuncs": (c_ssize_t, _P, _P, _P, c_ssize_t),
    "dwarf_ranges": (c_ssize_t, _P, c_ssize_t, _P, _P, _P),
    "dwarf_haspc": (c_int, _P, c_uint64),
    "dwarf_child": (c_int, _P, _P),
    "dwarf_siblingof": (c_int, _P, _P),
    "dwarf_tag": (c_int, _P),
    "dwarf_diename": (c_char_p, _P),
    "dwarf_decl_line": (c_int, _P, _P),
    "dwarf_decl_file": (c_char_p, _P),
    "dwarf_attr_integrate": (_P, _P, c_uint, _P),
    "dwarf_formstring": (c_char_p, _P),
    "dwarf_formudata": (c_int, _P, _P),
    "dwarf_getsrc_die": (_P, _P, c_uint64),
    "dwarf_lineno": (c_int, _P, _P),
    "dwarf_linesrc": (c_char_p, _P, _P, _P),
    "dwarf_getsrcfiles": (c_int, _P, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, c_size_t, _P, _P),
}


def load(path: str) -> ctypes.CDLL:
    """Raises OSError if there is no such library, and AttributeError if it is not libdw."""
    library = ctypes.CDLL(path)
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library
