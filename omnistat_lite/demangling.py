"""Readable names for compiled functions, from the C++ runtime's own demangler."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable

_FORTRAN = re.compile(r"__(\w+)_MOD_(\w+)")
# What a compiler appends to a function's copies, and to the parallel regions that it cuts out
_CLONE = re.compile(r"(\.(constprop|isra|part|cold|lto_priv|llvm|_omp_fn|omp_outlined\w*)(\.[0-9]+)?)+$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_SIGNS = {"LT": "<", "GT": ">", "LP": "(", "RP": ")", "RF": "&", "BP": "*", "C": ",", "SP": "@"}
_RUST_SIGN = re.compile(rf"\$(?:u([2-7][0-9a-e])|({'|'.join(_RUST_SIGNS)}))\$")
_LENGTH = re.compile(r"[1-9][0-9]{0,3}")
_INNERMOST = re.compile(r"<[^<>]*>|\([^()]*\)")


@functools.cache
def _demangler() -> Callable[..., int | None] | None:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    function.restype = ctypes.c_void_p
    return function


def demangled(name: str) -> str:
    if module := _FORTRAN.fullmatch(name):
        return f"{module[1]}::{module[2]}"
    demangle = _demangler() if name.startswith("_Z") else None
    if not demangle or not (pointer := demangle(name.encode(errors="replace"), None, None, None)):
        return _outer_name(name)
    text = ctypes.string_at(pointer).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(pointer))
    return text


def readable(name: str) -> str:
    """The demangled name, which is remembered, for names that come again and again."""
    return _remembered(name) if name.startswith("_Z") else name


_remembered = functools.lru_cache(512)(demangled)


def _outer_name(name: str) -> str:
    # The runtime refuses names of over 1,024 characters, which CUTLASS's templates pass with ease.
    parts, position = [], 3 if name.startswith("_ZN") else 2
    while name.startswith("_Z") and (length := _LENGTH.match(name, position)):
        position = length.end() + int(length[0])
        parts.append(name[length.end() : position])
    return f"{'::'.join(parts)}<{name[position:]}>" if parts else name


def _plain_rust(text: str) -> str:
    """Rust puts its names in C++'s form, with a hash at the end and with signs spelt out."""
    text = _RUST_HASH.sub("", text).replace("_$", "$").replace("..", "::")
    return _RUST_SIGN.sub(lambda sign: chr(int(sign[1], 16)) if sign[1] else _RUST_SIGNS[sign[2]], text)


@functools.lru_cache(4096)
def short_name(name: str) -> str:
    """A function's name without its templates, parameters and result type."""
    if name.startswith(".omp_outlined"):  # older Clangs do not say of which function
        return "parallel region"
    name = _CLONE.sub("", name)
    if _RUST_HASH.search(text := demangled(name)):
        return _plain_rust(text)
    if text == name or "operator" in text:
        return text
    text = text.replace("(anonymous namespace)::", "")
    while (shorter := _INNERMOST.sub("", text)) != text:
        text = shorter
    return text.partition(" [clone")[0].removesuffix(" const").rpartition(" ")[2] or name
