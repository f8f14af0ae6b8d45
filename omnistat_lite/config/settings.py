"""Every setting, with its default. Parsed once, then passed around."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from omnistat_lite.config import values
from omnistat_lite.config.values import MAX_INTERVAL, MIN_INTERVAL

__all__ = ["MAX_INTERVAL", "MIN_INTERVAL", "Settings", "Thresholds"]

T = TypeVar("T")

COLLECTORS = "omnistat.collectors"
ENERGY = "omnistat.energy"
EXTERNAL = "omnistat.collectors.external"
FINDINGS = "omnistat.findings"
PROFILES = "omnistat.collectors.rocprofiler."  # then a name of the user's
RMS = "omnistat.collectors.rms"
QUERY = "omnistat.query"
USERMODE = "omnistat.usermode"


def _key(section: str, parse: Callable[[str, Mapping[str, str]], T], default: T) -> T:
    return field(default=default, metadata={"section": section, "parse": parse})


@dataclass(frozen=True)
class Thresholds:
    """Where each finding begins."""

    min_samples: float = _key(FINDINGS, values.factor, 20.0)
    request_minutes: float = _key(FINDINGS, values.factor, 5.0)
    low_gpu_percent: float = _key(FINDINGS, values.factor, 25.0)
    busy_percent: float = _key(FINDINGS, values.factor, 70.0)
    empty_sm_percent: float = _key(FINDINGS, values.factor, 20.0)
    empty_occupancy_percent: float = _key(FINDINGS, values.factor, 5.0)
    low_cpu_percent: float = _key(FINDINGS, values.factor, 65.0)
    imbalance_percent: float = _key(FINDINGS, values.factor, 35.0)
    wait_percent: float = _key(FINDINGS, values.factor, 15.0)
    wait_minutes: float = _key(FINDINGS, values.factor, 30.0)
    starved_percent: float = _key(FINDINGS, values.factor, 20.0)
    memory_request_percent: float = _key(FINDINGS, values.factor, 30.0)
    time_request_percent: float = _key(FINDINGS, values.factor, 25.0)
    memory_limit_percent: float = _key(FINDINGS, values.factor, 90.0)
    memory_growth_percent: float = _key(FINDINGS, values.factor, 25.0)
    throttled_percent: float = _key(FINDINGS, values.factor, 10.0)
    corrected_errors: float = _key(FINDINGS, values.factor, 100.0)
    gap_percent: float = _key(FINDINGS, values.factor, 5.0)


@dataclass(frozen=True)
class Settings(Thresholds):
    """Plain JSON values only: collectors on other nodes get a copy. Paths are absolute."""

    port: int | None = _key(COLLECTORS, values.port, None)  # None: any free one
    allowed_ips: str | None = _key(COLLECTORS, values.networks, None)  # joined by commas. None: no filter
    token_file: str | None = _key(COLLECTORS, values.path, None)
    rdc_raw_units: bool = _key(COLLECTORS, values.switch, False)
    enable_amd_smi: bool = _key(COLLECTORS, values.switch, True)
    enable_nvml: bool = _key(COLLECTORS, values.switch, True)
    enable_gpm: bool = _key(COLLECTORS, values.switch, True)
    enable_kernel_trace: bool = _key(COLLECTORS, values.switch, False)
    enable_host_metrics: bool = _key(COLLECTORS, values.switch, True)
    enable_network: bool = _key(COLLECTORS, values.switch, True)
    enable_rms: bool = _key(COLLECTORS, values.switch, True)
    enable_vendor_counters: bool = _key(COLLECTORS, values.switch, True)
    enable_external: bool = _key(COLLECTORS, values.switch, True)
    enable_ras_ecc: bool = _key(COLLECTORS, values.switch, True)
    enable_power_cap: bool = _key(COLLECTORS, values.switch, True)
    enable_cu_occupancy: bool = _key(COLLECTORS, values.switch, True)
    enable_xgmi: bool = _key(COLLECTORS, values.switch, True)
    enable_vcn: bool = _key(COLLECTORS, values.switch, True)
    rocm_path: str | None = _key(COLLECTORS, values.path, None)
    script: str | None = _key(EXTERNAL, values.command, None)  # for shlex.split
    timeout_secs: float = _key(EXTERNAL, values.time_limit, 10.0)
    working_dir: str | None = _key(EXTERNAL, values.path, None)  # set whenever a script is loaded
    co2_grams_per_kwh: float | None = _key(ENERGY, values.factor, None)
    price_per_kwh: float | None = _key(ENERGY, values.factor, None)
    currency: str | None = _key(ENERGY, values.text, None)
    job_detection_mode: str = _key(RMS, values.detection_mode, "file-based")
    job_detection_file: str | None = _key(RMS, values.path, None)
    job_detection_folder: str = _key(RMS, values.path, "/run/omnistat-lite/jobs")
    step_detection_file: str = _key(RMS, values.path, "/tmp/omni_rmsjobinfo_step")
    host_skip: str | None = _key(RMS, values.pattern, None)
    enable_annotations: bool = _key(RMS, values.switch, True)
    system_name: str | None = _key(QUERY, values.text, None)
    interval: float | None = _key(USERMODE, values.interval, None)  # None: chosen from the job's size
    exporter_corebinding: int | None = _key(USERMODE, values.core, None)
    victoria_corebinding: int | None = _key(USERMODE, values.core, None)
    victoria_binary: str | None = _key(USERMODE, values.program, None)
    victoria_datadir: str = _key(USERMODE, values.path, "omnistat-data")
    victoria_logfile: str | None = _key(USERMODE, values.path, None)  # None: the job's job.log
    external_victoria: bool | None = _key(USERMODE, values.switch, None)  # None: if there is a write URL
    external_write_url: str | None = _key(USERMODE, values.url, None)
    external_read_url: str | None = _key(USERMODE, values.url, None)  # None: the same
    external_victoria_endpoint: str | None = _key(USERMODE, values.address, None)
    external_victoria_port: int | None = _key(USERMODE, values.port, None)
    external_ca_file: str | None = _key(USERMODE, values.path, None)
    external_credentials_file: str | None = _key(USERMODE, values.path, None)
    external_proxy: str | None = _key(USERMODE, values.address, None)
