"""Every setting, with its default and its description. Parsed once, then passed around.

scripts/list-settings makes docs/settings.md and the sample configuration from this file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TypeVar

from omnistat_lite.config import values
from omnistat_lite.config.values import MAX_INTERVAL, MIN_INTERVAL

__all__ = ["KEYS", "MAX_INTERVAL", "MIN_INTERVAL", "Settings", "Thresholds"]

T = TypeVar("T")

COLLECTORS = "omnistat.collectors"
CXI = "omnistat.collectors.network_cxi"
ENERGY = "omnistat.energy"
EXTERNAL = "omnistat.collectors.external"
FINDINGS = "omnistat.findings"
PROFILES = "omnistat.collectors.rocprofiler."  # then a name of the user's
RMS = "omnistat.collectors.rms"
QUERY = "omnistat.query"
USERMODE = "omnistat.usermode"


def _key(section: str, parse: Callable[[str, Mapping[str, str]], T], default: T, spelled: str = "") -> T:
    """`spelled` is the default as a user would write it, where that differs."""
    return field(default=default, metadata={"section": section, "parse": parse, "spelled": spelled})


@dataclass(frozen=True)
class Thresholds:
    """Where each finding begins. A rule names those that it uses in its entry of the manual."""

    min_samples: float = _key(FINDINGS, values.factor, 20.0)
    """Rules about use need this many samples."""
    request_minutes: float = _key(FINDINGS, values.factor, 5.0)
    """Advice on the memory, time and cores asked for needs a job this long."""
    low_gpu_percent: float = _key(FINDINGS, values.factor, 50.0)
    """The GPUs' mean utilisation is below this."""
    busy_percent: float = _key(FINDINGS, values.factor, 70.0)
    """A GPU counts as busy from this utilisation on."""
    empty_sm_percent: float = _key(FINDINGS, values.factor, 20.0)
    """A busy GPU's SM activity is below this."""
    empty_occupancy_percent: float = _key(FINDINGS, values.factor, 5.0)
    """A busy GPU's occupancy is below this."""
    low_cpu_percent: float = _key(FINDINGS, values.factor, 65.0)
    """A job without GPUs keeps less than this of its physical cores busy."""
    imbalance_percent: float = _key(FINDINGS, values.factor, 35.0)
    """One side does this much less than the other."""
    wait_percent: float = _key(FINDINGS, values.factor, 15.0)
    """A wait counts if it takes this much of the job."""
    wait_minutes: float = _key(FINDINGS, values.factor, 30.0)
    """A wait counts if it takes this long."""
    starved_percent: float = _key(FINDINGS, values.factor, 20.0)
    """The GPUs lose this much of their time to waiting."""
    contention_percent: float = _key(FINDINGS, values.factor, 20.0)
    """Threads that want a core wait for one this much of the time."""
    mpi_wait_percent: float = _key(FINDINGS, values.factor, 30.0)
    """The ranks spend this much of their time in MPI."""
    thread_wait_percent: float = _key(FINDINGS, values.factor, 25.0)
    """Threads that wait for one another for this share of their time are reported."""
    slowdown_percent: float = _key(FINDINGS, values.factor, 25.0)
    """The rate of the count in the job's output falls by this much."""
    straggler_percent: float = _key(FINDINGS, values.factor, 20.0)
    """The other ranks spend this much more of their time in MPI or collectives."""
    writer_percent: float = _key(FINDINGS, values.factor, 5.0)
    """The job waits for one rank's writing for this much of its time."""
    io_percent: float = _key(FINDINGS, values.factor, 25.0)
    """The job spends this much of its time on files."""
    launch_gap_percent: float = _key(FINDINGS, values.factor, 30.0)
    """A traced GPU spends this much of its time in short gaps between small kernels."""
    cpu_request_percent: float = _key(FINDINGS, values.factor, 20.0)
    """A job with GPUs seldom keeps this much of its physical cores busy."""
    memory_request_percent: float = _key(FINDINGS, values.factor, 30.0)
    """The peak is less than this of the memory asked for."""
    time_request_percent: float = _key(FINDINGS, values.factor, 25.0)
    """The job took less than this of its time limit."""
    memory_limit_percent: float = _key(FINDINGS, values.factor, 90.0)
    """The peak reaches this much of the limit."""
    gpu_full_percent: float = _key(FINDINGS, values.factor, 95.0)
    """A GPU's memory is this full when the job fails."""
    memory_growth_percent: float = _key(FINDINGS, values.factor, 25.0)
    """Memory rises steadily by this much after the warm-up."""
    throttled_percent: float = _key(FINDINGS, values.factor, 10.0)
    """A GPU is slowed for this much of the time."""
    corrected_errors: float = _key(FINDINGS, values.factor, 100.0)
    """One GPU corrects this many. An error that it cannot correct always counts."""
    gap_percent: float = _key(FINDINGS, values.factor, 5.0)
    """This much of a node's time has no samples."""


@dataclass(frozen=True)
class Settings(Thresholds):
    """Every setting's value.

    Plain JSON values only: collectors on other nodes get a copy. Paths are absolute.
    """

    port: int | None = _key(COLLECTORS, values.port, None)
    """The port of each node's collector. In a job, empty or `auto` takes a free one, as does a busy port."""
    allowed_ips: str | None = _key(COLLECTORS, values.networks, None)  # joined by commas
    """Who may read `collector`, such as `127.0.0.1, 10.1.0.0/16`. Empty or `0.0.0.0`: anyone."""
    token_file: str | None = _key(COLLECTORS, values.path, None)
    """A file with the token that `collector` asks of its readers. `OMNISTAT_TOKEN` beats it."""
    no_token: bool = _key(COLLECTORS, values.switch, False)
    """Let `collector` listen beyond loopback without a token, so that anyone may read job and user names."""
    rdc_raw_units: bool = _key(COLLECTORS, values.switch, False)
    """`collector --rdc-port` answers in Hz, millidegrees, microwatts and bytes, as RDC's server does."""
    enable_amd_smi: bool = _key(COLLECTORS, values.switch, True)
    """AMD GPUs, on nodes that have them."""
    enable_nvml: bool = _key(COLLECTORS, values.switch, True)
    """NVIDIA GPUs, on nodes that have them."""
    enable_gpm: bool = _key(COLLECTORS, values.switch, True)
    """NVIDIA's hardware counters and occupancy, on Hopper and later."""
    enable_kernel_trace: bool = _key(COLLECTORS, values.switch, False)
    """Take kernel dispatches from Omnistat's tracing library, at localhost on `port`, or else on 8001."""
    enable_host_metrics: bool = _key(COLLECTORS, values.switch, True)
    """CPU, memory and disks."""
    enable_network: bool = _key(COLLECTORS, values.switch, True)
    """Network traffic: Ethernet, InfiniBand, RoCE and Slingshot."""
    enable_network_cxi: bool = _key(COLLECTORS, values.switch, False)
    """Slingshot's detailed counters, which are some 150 series for each adapter."""
    enable_rms: bool = _key(COLLECTORS, values.switch, True)
    """Follow the job file, which says which job the samples belong to."""
    enable_vendor_counters: bool = _key(COLLECTORS, values.switch, True)
    """Energy of the CPUs, memory and node, from RAPL or Cray's counters."""
    enable_external: bool = _key(COLLECTORS, values.switch, True)
    """Run `script`, if one is named."""
    enable_ras_ecc: bool = _key(COLLECTORS, values.switch, True)
    """ECC errors of AMD GPUs, in all and by block."""
    enable_power_cap: bool = _key(COLLECTORS, values.switch, True)
    """The power cap of AMD GPUs."""
    enable_cu_occupancy: bool = _key(COLLECTORS, values.switch, True)
    """Occupied compute units of AMD GPUs."""
    enable_xgmi: bool = _key(COLLECTORS, values.switch, True)
    """XGMI traffic of AMD GPUs."""
    enable_vcn: bool = _key(COLLECTORS, values.switch, True)
    """Use of the video decoders of AMD GPUs."""
    rocm_path: str | None = _key(COLLECTORS, values.path, None)
    """Where ROCm is installed. Empty: look for it."""
    enable_derived_metrics: bool = _key(CXI, values.switch, False)
    """With `enable_network_cxi`, also rates and ratios of those counters."""
    script: str | None = _key(EXTERNAL, values.command, None)  # for shlex.split
    """A command line that prints Prometheus lines. It runs on each node, at most once a second."""
    timeout_secs: float = _key(EXTERNAL, values.time_limit, 10.0)
    """A run that takes longer is killed, and its output discarded."""
    working_dir: str | None = _key(EXTERNAL, values.path, None)  # set whenever a script is loaded
    """Where the script runs. Empty: the folder in which omnistat-lite was started."""
    co2_grams_per_kwh: float | None = _key(ENERGY, values.factor, None)
    """Your site's factor. Reports show CO2 only if it is set."""
    price_per_kwh: float | None = _key(ENERGY, values.factor, None)
    """Your site's price. Reports show a cost only if it is set."""
    currency: str | None = _key(ENERGY, values.text, None)
    """Shown beside the cost, such as `EUR`."""
    job_detection_mode: str = _key(RMS, values.detection_mode, "file-based")
    """The only mode: the scheduler is never polled."""
    job_detection_file: str | None = _key(RMS, values.path, None)
    """The job file on each node. Empty: none in a job, and `/tmp/omni_rmsjobinfo` for `collector`."""
    job_detection_folder: str = _key(RMS, values.path, "/run/omnistat-lite/jobs")
    """For `collector`: a folder with one job file for each job, which names its GPUs."""
    step_detection_file: str = _key(RMS, values.path, "/tmp/omni_rmsjobinfo_step")
    """While this file exists, it stands in for the job file. It gives `rmsjob_info` its `jobstep`."""
    host_skip: str | None = _key(RMS, values.pattern, None)
    """Nodes whose short name starts with this regular expression, such as `login.*`, read neither file."""
    enable_annotations: bool = _key(RMS, values.switch, True)
    """Read `/tmp/omnistat_<user>_annotate.json`, and give the metric `rmsjob_annotations`."""
    system_name: str | None = _key(QUERY, values.text, None)
    """The cluster's name, shown in reports."""
    interval: float | None = _key(USERMODE, values.interval, None)
    """The time between samples, such as `10` or `500ms`. Empty or `auto`: 1 s, longer for big jobs."""
    stacks: str = _key(USERMODE, values.stacks, "auto")
    """Sampling of where the code is: `auto`, `off`, or so many Python stacks a second, for a trial run."""
    libdw: str | None = _key(USERMODE, values.path, None)
    """The file `libdw.so.1` of elfutils, which names compiled code. Empty: the system's or conda's."""
    files: str = _key(USERMODE, values.files, "auto")
    """Sampling of the job's open files: `auto`, `no-paths` to store none of their names, or `off`."""
    log: str = _key(USERMODE, values.log, "auto")
    """Which output is read: `auto` finds the job's, a path adds a program's own log, and `off` reads none."""
    progress_pattern: str | None = _key(USERMODE, values.progress_pattern, None)
    """A regular expression for your own count, with the group `done` and perhaps `total`."""
    failure_pattern: str | None = _key(USERMODE, values.line_pattern, None)
    """A regular expression for the line in which your program says why it fails."""
    warn_after: float = _key(USERMODE, values.wait, values.DEFAULT_WAIT, "10m")
    """A running job is warned of a finding that has lasted this long, such as `90s` or `1h`, or `never`."""
    on_finding: str | None = _key(USERMODE, values.command, None)  # for shlex.split
    """A command line that gets each such warning as JSON on its standard input."""
    exporter_corebinding: int | None = _key(USERMODE, values.core, None)
    """Keep each node's collector, with its children, on this core. Empty: any of the job's."""
    victoria_corebinding: int | None = _key(USERMODE, values.core, None)
    """Keep the job's VictoriaMetrics on this core. Empty: any of the job's."""
    victoria_binary: str | None = _key(USERMODE, values.program, None)
    """The VictoriaMetrics program. Empty: look beside omnistat-lite, on `PATH`, then in your cache."""
    victoria_datadir: str = _key(USERMODE, values.path, "omnistat-data")
    """Each job gets a folder in here. Variables work: `/scratch/%(USER)s/omnistat`."""
    victoria_logfile: str | None = _key(USERMODE, values.path, None)
    """VictoriaMetrics's log. Empty: `job.log` in the job's folder."""
    external_victoria: bool | None = _key(USERMODE, values.switch, None)
    """Use a central server. Empty: if `external_write_url` is set. False: only `push` uses it."""
    external_write_url: str | None = _key(USERMODE, values.url, None)
    """The central server. For a cluster, such as `http://vminsert:8480/insert/0/prometheus`."""
    external_read_url: str | None = _key(USERMODE, values.url, None)
    """Empty: the same. For a cluster, such as `http://vmselect:8481/select/0/prometheus`."""
    external_victoria_endpoint: str | None = _key(USERMODE, values.address, None)
    """Omnistat's way to name the server's host. It needs `external_victoria = True`."""
    external_victoria_port: int | None = _key(USERMODE, values.port, None)
    """The port that goes with `external_victoria_endpoint`."""
    external_ca_file: str | None = _key(USERMODE, values.path, None)
    """The PEM certificate of the authority that signed the server's. Empty: the public ones."""
    external_credentials_file: str | None = _key(USERMODE, values.path, None)
    """One line: `user:password`, or a bearer token. `OMNISTAT_EXTERNAL_CREDENTIALS` beats it."""
    external_proxy: str | None = _key(USERMODE, values.address, None)
    """An HTTP proxy to the server that needs no login. `http_proxy` and its kin are ignored."""
    warn_after_unreadable: bool = False
    """The user may have set `warn_after` in a line that could not be read, so no job may be stopped."""


KEYS = {each.name: each for each in fields(Settings) if each.metadata}
"""The fields that users can set."""
