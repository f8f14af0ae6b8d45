"""Hardware counters from GPM, the performance monitor of Hopper and later."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

import pynvml

from omnistat_lite.sources.gpu.nvidia.calls import ask, call, measured, percent

_NAMES = ("SM_UTIL", "SM_OCCUPANCY", "ANY_TENSOR_UTIL", "FP64_UTIL", "FP32_UTIL", "FP16_UTIL", "DRAM_BW_UTIL")
_PCIE = {"rx": "PCIE_RX_PER_SEC", "tx": "PCIE_TX_PER_SEC"}  # in MiB
_SHORTEST_SECONDS = 0.1  # between the two samples that GPM compares


class Gpm:
    """The hardware counters of one GPU.

    It holds one of NVML's samples between reads, and frees every other.
    """

    def __init__(self, note: Callable[[str], None], with_pcie: bool) -> None:
        self._note = note
        self.wanted = True
        self.gives_pcie = False
        self._with_pcie = with_pcie
        self._names = (*_NAMES, *_PCIE.values()) if with_pcie else _NAMES
        self._sample: object = None
        self._sampled_at = 0.0

    def read(self, gpu: object, mig_slice: object) -> tuple[dict[str, float], dict[str, float]]:
        """Means since the last sample: each counter in per cent, and PCIe's bytes a second by direction."""
        if not self.wanted or (self._sample and time.monotonic() - self._sampled_at <= _SHORTEST_SECONDS):
            return {}, {}
        older, self._sample, self.gives_pcie = self._sample, None, False
        try:
            if not older and not (_is_supported(gpu) and self._has_own_counters(mig_slice)):
                return {}, {}
            self._sample, self._sampled_at = _take_sample(gpu, mig_slice), time.monotonic()
            means = _means(self._names, older, self._sample) if older else {}
        except pynvml.NVMLError as error:
            self._note(f"NVML gave no hardware counters ({error}); enable_gpm = False stops asking for them")
            return {}, {}
        finally:
            _free(older)
        rates = {key: measured(means.get(name), 2**20, scale=2**20) for key, name in _PCIE.items()}
        pcie = {key: rate for key, rate in rates.items() if rate is not None}
        self.gives_pcie = bool(pcie) if older else self._with_pcie
        return {name: means[name] for name in _NAMES if percent(means.get(name)) is not None}, pcie

    def _has_own_counters(self, mig_slice: object) -> bool:
        # GPM counts for a GPU instance, which may be split further, and among jobs.
        sizes = ask("Attributes", mig_slice) if mig_slice else None
        if sizes and sizes.computeInstanceSliceCount < sizes.gpuInstanceSliceCount:
            self._note("hardware counters are left out for a MIG slice that is only part of its GPU instance")
            return False
        return True


def _is_supported(gpu: object) -> bool:
    """Whether the GPU has GPM. A GPU that does not answer at all is reported by its main source."""
    try:
        return bool(pynvml.nvmlGpmQueryDeviceSupport(gpu).isSupportedDevice)
    except pynvml.NVMLError:
        return False


def _take_sample(gpu: object, mig_slice: object) -> object:
    sample = pynvml.nvmlGpmSampleAlloc()
    try:
        if mig_slice:
            return pynvml.nvmlGpmMigSampleGet(gpu, call("GpuInstanceId", mig_slice), sample)
        return pynvml.nvmlGpmSampleGet(gpu, sample)
    except pynvml.NVMLError:
        _free(sample)
        raise


def _means(names: tuple[str, ...], older: object, newer: object) -> dict[str, float]:
    query = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(names), older, newer)
    asked = query.metrics[: len(names)]
    for name, metric in zip(names, asked):
        metric.metricId = getattr(pynvml, f"NVML_GPM_METRIC_{name}")
    pynvml.nvmlGpmMetricsGet(query)
    return {name: each.value for name, each in zip(names, asked) if each.nvmlReturn == pynvml.NVML_SUCCESS}


def _free(sample: object) -> None:
    if sample:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlGpmSampleFree(sample)
