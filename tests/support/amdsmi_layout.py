"""Run as a program: write the C that fits the simulated library to one release of the binding.

Arguments: the binding's amdsmi_wrapper.py, and the folder that receives layout.h and unsupported.c.
"""

from __future__ import annotations

import ctypes
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock


class SymbolRecorder:
    """Takes the place of the library, which cannot be built until the binding has been read."""

    def __getattr__(self, name: str) -> object:
        return vars(self).setdefault(name, SimpleNamespace())


def definitions(wrapper: dict[str, Any]) -> list[str]:
    lines = []
    for name, value in wrapper.items():
        if name.startswith("AMDSMI_") and isinstance(value, int):
            lines.append(f"#define {name} {value}{'ULL' * (value >= 2**63)}")
        elif name.startswith(("struct_amdsmi_", "struct_pcie_")) and hasattr(value, "_fields_"):
            short = name.removeprefix("struct_").removeprefix("amdsmi_").removesuffix("_t")
            lines.append(f"#define SIZE_{short} {ctypes.sizeof(value)}")
            for field, kind, *_ in value._fields_:
                offset = getattr(value, field).offset
                width = ctypes.sizeof(kind._type_ if issubclass(kind, ctypes.Array) else kind)
                lines.append(f"#define AT_{short}_{field} {offset}")
                lines.append(f"#define WIDTH_{short}_{field} {width}")
    return lines


def main(wrapper_file: str, folder: str) -> None:
    symbols = SymbolRecorder()
    with mock.patch("ctypes.CDLL", return_value=symbols):
        wrapper = runpy.run_path(wrapper_file)
    header = definitions(wrapper) + [f"#define HAS_{name}" for name in vars(symbols)]
    Path(folder, "layout.h").write_text("\n".join(header) + "\n")
    # The binding looks up every function when it is imported.
    refusal = wrapper["AMDSMI_STATUS_NOT_SUPPORTED"]
    functions = [
        f"__attribute__((weak)) int {name}(void) {{ return {refusal}; }}\n" for name in vars(symbols)
    ]
    Path(folder, "unsupported.c").write_text("".join(functions))


if __name__ == "__main__":
    main(*sys.argv[1:])
