"""Every setting, with its default. Parsed once, then passed around."""

from __future__ import annotations

from dataclasses import dataclass

MIN_INTERVAL = 0.01
MAX_INTERVAL = 3600.0


@dataclass(frozen=True)
class Settings:
    """Plain JSON values only: collectors on other nodes get a copy. Paths are absolute."""

    # [omnistat.collectors]
    port: int | None = None  # None: any free one
    enable_amd_smi: bool = True
    enable_host_metrics: bool = True
    enable_network: bool = True
    enable_rms: bool = True
    rocm_path: str | None = None
    # [omnistat.collectors.rms]
    job_detection_mode: str = "file-based"
    job_detection_file: str | None = None
    # [omnistat.query]
    system_name: str | None = None
    # [omnistat.usermode]
    interval: float | None = None  # None: chosen from the job's size
    victoria_binary: str | None = None
    victoria_datadir: str = "omnistat-data"
    victoria_logfile: str | None = None  # None: the job's job.log
