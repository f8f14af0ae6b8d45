"""How many multiprocessors an NVIDIA GPU has, and how many of them are busy."""

from __future__ import annotations

import time

import pynvml

from omnistat_lite.sources.gpu.nvidia_calls import ask, measured

# NVML counts a whole GPU's cores, not its multiprocessors. The keys are compute capabilities.
_CORES_PER_MULTIPROCESSOR = {
    **dict.fromkeys([(6, 0), (7, 0), (7, 5), (8, 0)], 64),
    **dict.fromkeys(
        [(5, 0), (5, 2), (6, 1), (8, 6), (8, 9), (9, 0), (10, 0), (10, 3), (12, 0), (12, 1)], 128
    ),
}
_SHORTEST_SECONDS = 0.1  # between the two samples that GPM compares


def multiprocessor_count(gpu: object, mig_slice: object) -> float | None:
    if mig_slice:
        return measured(getattr(ask("Attributes", mig_slice), "multiprocessorCount", None), 0xFFFF, least=1)
    cores = measured(ask("NumGpuCores", gpu), 2**24, least=1)
    each = _CORES_PER_MULTIPROCESSOR.get(ask("CudaComputeCapability", gpu))
    return cores / each if cores and each and cores % each == 0 else None


class Activity:
    """From GPM, the performance monitor of Hopper and later."""

    def __init__(self) -> None:
        self._buffers: tuple[object, object] | None = None
        self._sampled_at: float | None = None

    def percent(self, gpu: object) -> float | None:
        """The share of multiprocessors that were busy since the last call."""
        previous, self._sampled_at = self._sampled_at, None
        try:
            if self._buffers is None:
                if not pynvml.nvmlGpmQueryDeviceSupport(gpu).isSupportedDevice:
                    return None
                self._buffers = (pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc())
            older, newer = self._buffers
            pynvml.nvmlGpmSampleGet(gpu, newer)
            self._buffers, self._sampled_at = (newer, older), time.monotonic()
            if previous is None or self._sampled_at - previous <= _SHORTEST_SECONDS:
                return None
            query = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, 1, older, newer)
            query.metrics[0].metricId = pynvml.NVML_GPM_METRIC_SM_UTIL
            answer = pynvml.nvmlGpmMetricsGet(query).metrics[0]
        except pynvml.NVMLError:
            return None
        return measured(answer.value, 101) if answer.nvmlReturn == pynvml.NVML_SUCCESS else None
