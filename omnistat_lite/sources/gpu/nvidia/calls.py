"""Call NVML whatever the age of binding and driver, and tell its measurements from its markers."""

from __future__ import annotations

from typing import Any

import pynvml

TOO_MANY_BYTES = 2**46
TOO_HIGH_A_COUNT = 2**62

_NO_VALUE = (0xFFFF, 0xFFFF_FFFF, 2**47)
_LACKING = (
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
_MEMBER_BY_VALUE_TYPE = {1: "uiVal", 2: "ulVal", 3: "ullVal", 4: "sllVal", 5: "siVal"}
# Each is the newer form of the call after it.
_OLDER = {
    "TemperatureV": "Temperature",
    "CurrentClocksEventReasons": "CurrentClocksThrottleReasons",
    "ComputeRunningProcesses_v3": "ComputeRunningProcesses_v2",
    "MPSComputeRunningProcesses_v3": "MPSComputeRunningProcesses_v2",
    "GraphicsRunningProcesses_v3": "GraphicsRunningProcesses_v2",
}


def call(function: str, *arguments: object) -> Any:
    """The answer to `nvmlDeviceGet<function>`, or to its older form. Raises `NVMLError`."""
    try:
        if wrapper := getattr(pynvml, f"nvmlDeviceGet{function}", None):
            return wrapper(*arguments)
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    except pynvml.NVMLError as error:
        if error.value in _LACKING and function in _OLDER:
            return call(_OLDER[function], *arguments)
        raise


def ask(function: str, *arguments: object) -> Any:
    """The answer of `call`, or None where there is none."""
    try:
        return call(function, *arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


def memory(handle: object) -> Any:
    """The GPU's memory figures. The older form counts the driver's reserve as used. Raises `NVMLError`."""
    try:
        return call("MemoryInfo", handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError as error:
        if error.value not in _LACKING:
            raise
    return call("MemoryInfo", handle)


def fields(handle: object, *wanted: int | tuple[int, int]) -> list[object]:
    """The values of these fields, each given by its id, or by an id and a scope."""
    answers = ask("FieldValues", handle, wanted)
    if answers is None:
        return [None] * len(wanted)
    return [
        getattr(answer.value, _MEMBER_BY_VALUE_TYPE.get(answer.valueType, ""), None)
        if answer.nvmlReturn == pynvml.NVML_SUCCESS
        else None
        for answer in answers
    ]


def measured(value: object, below: float, *, least: int = 0, scale: float = 1) -> float | None:
    if isinstance(value, (int, float)) and least <= value < below and value not in _NO_VALUE:
        return value * scale
    return None


def percent(value: object) -> float | None:
    return measured(value, 101)
