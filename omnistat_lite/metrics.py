"""The one catalogue of metrics, and how a series is spelled.

A series is its Prometheus text, such as `rocm_energy_joules{card="0"}`, less the labels that all of a
node's series share (`jobid`, `instance`, `user`).
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

MAX_LABEL_CHARACTERS = 256
SHARED_LABELS = ("instance", "jobid", "user")
SCHEMA = "1.0"  # the edition of Omnistat's names and labels that these follow


def clean_label(value: object) -> str:
    """A label value that every parser and VictoriaMetrics version reads back alike."""
    text = str(value)[:MAX_LABEL_CHARACTERS]
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def quote(value: object) -> str:
    """`value` as a string literal, for the exposition format and for PromQL."""
    return '"' + clean_label(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def label_text(labels: Mapping[str, object]) -> str:
    return ",".join(f"{key}={quote(value)}" for key, value in sorted(labels.items()) if value != "")


def series(name: str, labels: Mapping[str, object]) -> str:
    text = label_text(labels)
    return f"{name}{{{text}}}" if text else name


def split_series(text: str) -> tuple[str, dict[str, str]]:
    name, _, rest = text.partition("{")
    pairs = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', rest)
    return name, {key: re.sub(r"\\(.)", r"\1", value) for key, value in pairs}


class Metric(NamedTuple):
    """One metric's name, type and description."""

    name: str
    kind: str
    help: str

    def series(self, **labels: object) -> str:
        return series(self.name, labels)


CATALOGUE: dict[str, Metric] = {}


def _metric(name: str, text: str) -> Metric:
    # Omnistat types even its running totals as gauges; only names in Prometheus's form are counters.
    CATALOGUE[name] = Metric(name, "counter" if name.endswith("_total") else "gauge", text)
    return CATALOGUE[name]


# The job and its collectors
JOB_INFO = _metric("rmsjob_info", "1 while the job runs. Labels: partition, nodes, batchflag, jobstep, type.")
JOB_ANNOTATIONS = _metric(
    "rmsjob_annotations", "When the node's annotation began, in Unix time; 0 once at its end. Label: marker."
)
HEARTBEAT = _metric(
    "omnistat_info", "1 at every sample. Labels: version, mode, schema, interval_secs, push_interval_secs."
)
RECEIPT = _metric("omnistat_journal_block_samples", "Samples in one journal block. Label: segment.")
JOB_FACTS = _metric(
    "omnistat_job_facts", "A piece of the job's facts, on an external server. Labels: edition, part, text."
)

# The whole node
HOST_CPU_BUSY = _metric("omnistat_host_cpu_aggregate_core_utilization", "Busy cores on the whole node.")
HOST_CPU_SECONDS = _metric("omnistat_host_cpu_seconds_total", "CPU time of the whole node. Label: mode.")
HOST_FORKS = _metric("omnistat_host_forks_total", "Processes and threads started on the node since boot.")
HOST_LOAD = _metric("omnistat_host_cpu_load1", "Load average over one minute.")
HOST_LOGICAL_CORES = _metric("omnistat_host_cpu_num_logical_cores", "Hardware threads of the node.")
HOST_PHYSICAL_CORES = _metric("omnistat_host_cpu_num_physical_cores", "Physical cores of the node.")
HOST_BOOT_TIME = _metric("omnistat_host_boot_time_seconds", "When the node booted, in Unix time.")
HOST_MEMORY_TOTAL = _metric("omnistat_host_mem_total_bytes", "Memory of the node.")
HOST_MEMORY_FREE = _metric("omnistat_host_mem_free_bytes", "Memory that holds nothing.")
HOST_MEMORY_AVAILABLE = _metric("omnistat_host_mem_available_bytes", "Memory free or reclaimable.")
HOST_DISK_READ = _metric("omnistat_host_io_read_local_total_bytes", "Read from local disks since boot.")
HOST_DISK_WRITTEN = _metric("omnistat_host_io_write_local_total_bytes", "Written to local disks since boot.")
NETWORK_RECEIVED = _metric("omnistat_network_rx_bytes", "Received so far. Labels: device_class, interface.")
NETWORK_SENT = _metric("omnistat_network_tx_bytes", "Sent so far. Labels: device_class, interface.")
NETWORK_ERRORS = _metric("omnistat_network_errors_total", "Link errors. Labels: device_class, interface.")
PACKETS = {  # of RDMA. Each is a running total with the same labels
    name: _metric(f"omnistat_network_{name}_packets", f"{text} Labels: device_class, interface.")
    for name, text in (
        ("rx", "Packets received over RoCE or Slingshot so far."),
        ("tx", "Packets sent over RoCE so far."),
        ("rx_ecn_marked", "Those received that a congested switch had marked."),
        ("rx_cnp", "Notices that sent packets met congestion."),
        ("rx_out_of_sequence", "Those received out of order."),
        ("tx_retransmitted", "Those that were sent again."),
        ("rx_discarded", "Those that the adapter dropped on their way in."),
        ("tx_discarded", "Those that it dropped on their way out."),
    )
}
ENERGY = _metric("omnistat_energy_joules_total", "Energy of the node or a part. Labels: part, source.")
READING, WRITING, METADATA, DATA = "read", "write", "metadata", "data"  # as a request's operation
SERVER_REQUESTS = _metric(
    "omnistat_file_server_requests_total", "Requests to NFS or Lustre servers. Labels: type, operation."
)
SERVER_BYTES = _metric(
    "omnistat_file_server_bytes_total", "Their bytes, which Lustre rounds up. The same labels."
)
SERVER_WAIT = _metric("omnistat_file_server_wait_seconds_total", "Their round trips on NFS. The same labels.")
SERVER_MEAN_WAIT = _metric(
    "omnistat_file_server_mean_wait_seconds", "The mean since Lustre was mounted. The same labels."
)
SERVER_TIMEOUTS = _metric("omnistat_file_server_timeouts_total", "Requests that timed out. Label: type.")
VENDOR = {  # by the name of Cray's file, less an accelerator's number
    f"{prefix}{quantity}": _metric(
        f"omnistat_vendor_{prefix}{quantity}_{unit}",
        f"{quantity.capitalize()} of {part}, from Cray. {labels}",
    )
    for prefix, part, labels in (
        ("", "the node", "Label: vendor."),
        ("cpu_", "its CPUs", "Label: vendor."),
        ("memory_", "its memory", "Label: vendor."),
        ("accel_", "one accelerator", "Labels: vendor, accel."),
    )
    for quantity, unit in (("energy", "joules"), ("power", "watts"))
}

# Slingshot in detail, with `enable_network_cxi`. All have the label `interface`
SLINGSHOT = {
    name: _metric(f"omnistat_network_cxi_{name}", text)
    for names, text in (
        (
            "rx_ok_octets tx_ok_octets rx_bad_octets tx_bad_octets tx_octets_multi tx_octets_ieee"
            " tx_octets_opt"
            " pause_sent fgfc_discard pcs_corrected_cw pcs_uncorrected_cw",
            "Slingshot's counters of these names. Label: interface.",
        ),
        (
            "pkts_sent_by_tc pkts_recv_by_tc pause_recv pause_xoff_sent discard_cntr",
            "Likewise. Labels: interface, traffic_class.",
        ),
        (
            "rx_ok_packets_bucket tx_ok_packets_bucket",
            "Packets by size. Labels: interface, bucket_min, bucket_max.",
        ),
        ("telemetry", "Further counters. Labels: interface, counter."),
        (
            "tx_bandwidth_bytes_per_second rx_bandwidth_bytes_per_second"
            " bidirectional_bandwidth_bytes_per_second"
            " packet_send_rate_packets_per_second packet_receive_rate_packets_per_second"
            " cq_blocked_cycles_per_second nic_no_work_cycles_per_second pause_received_per_second"
            " pause_sent_per_second xoff_sent_per_second congestion_discard_per_second"
            " resource_busy_per_second"
            " timeout_per_second bad_tx_octets_per_second bad_rx_octets_per_second"
            " ecc_corrected_cw_per_second"
            " ecc_uncorrected_cw_per_second",
            "Rates since the last reading, with `enable_derived_metrics`. Label: interface.",
        ),
        (
            "tx_to_rx_balance_ratio multicast_tx_share_fraction ieee_tx_share_fraction"
            " optimized_tx_share_fraction avg_bytes_per_tx_packet small_packet_fraction_tx"
            " large_packet_fraction_tx link_busy_fraction link_stall_per_flit"
            " ecn_marking_ratio_request_fraction"
            " ecn_marking_ratio_response_fraction ordered_to_unordered_ratio unordered_fraction"
            " ordered_request_fraction",
            "Ratios since the last reading, likewise. One whose divisor is 0 is absent.",
        ),
    )
    for name in names.split()
}

# The job's own share of a node
CORES_RATE_SECONDS = 0.75  # the kernel counts CPU time in hundredths, so a shorter span is mostly rounding
UNCOUNTED_MEMORY = (
    "job-memory"  # the source that is called unavailable where the job holds more than is shown
)
CORE_WAIT_SECONDS = 20  # the most between two readings of the wait for a core
JOB_CPU_SECONDS = _metric("omnistat_job_cpu_seconds_total", "CPU time of the job. Label: method.")
JOB_CPU_CORES = _metric("omnistat_job_cpu_cores", "Cores that the job kept busy since the last sample.")
JOB_MEMORY = _metric("omnistat_job_memory_bytes", "The job's memory, less file cache. Label: method.")
JOB_MEMORY_PEAK = _metric("omnistat_job_memory_peak_bytes", "Its highest value, between samples too.")
JOB_READ = _metric(
    "omnistat_job_read_bytes_total", "Read by the job's processes from files, pipes and sockets."
)
JOB_WRITTEN = _metric("omnistat_job_written_bytes_total", "Written by the job's processes, likewise.")
JOB_READ_OPERATIONS = _metric("omnistat_job_read_operations_total", "The calls that did that reading.")
JOB_WRITE_OPERATIONS = _metric("omnistat_job_write_operations_total", "The calls that did that writing.")
JOB_STORAGE_READ = _metric("omnistat_job_storage_read_bytes_total", "Bytes that came from storage.")
JOB_STORAGE_WRITTEN = _metric("omnistat_job_storage_written_bytes_total", "Bytes that went to storage.")
JOB_CACHE = _metric("omnistat_job_memory_cache_bytes", "File cache that is charged to the job's cgroup.")
JOB_MAPPED = _metric("omnistat_job_memory_mapped_bytes", "Files that the job has mapped into its memory.")
JOB_DISK_READ = _metric("omnistat_job_disk_read_bytes_total", "Read by the job's cgroup from local disks.")
JOB_DISK_WRITTEN = _metric("omnistat_job_disk_written_bytes_total", "Written by it to local disks.")
PROCESS_CPU_SECONDS = _metric(
    "omnistat_process_cpu_seconds_total", "Labels: pid, started, command, step, rank, script."
)
PROCESS_MEMORY_PEAK = _metric(
    "omnistat_process_memory_peak_bytes", "Labels: pid, started, command, step, rank, script."
)
STEP_START = _metric("omnistat_step_start_milliseconds", "In Unix time. Labels: step, name, told.")
STEP_END = _metric("omnistat_step_end_milliseconds", "When it was last seen. Labels: step, name, told.")
STEP_CPU_SECONDS = _metric("omnistat_step_cpu_seconds_total", "CPU time of one step. Labels: step, name.")
JOB_RUNNABLE = _metric("omnistat_job_runnable_processes", "The job's processes that run or wait for a core.")
JOB_CORE_WAIT = _metric(
    "omnistat_job_cpu_wait_ratio", "Of the time for which its threads wanted a core, the share without one."
)
JOB_CORES_ALLOWED = _metric("omnistat_job_cpu_cores_allowed", "Cores that those may use, all taken together.")
JOB_OOM_KILLS = _metric("omnistat_job_oom_kills_total", "Processes its cgroup killed for want of memory.")
JOB_CORES_ALLOCATED = _metric("omnistat_job_cpu_cores_allocated", "Cores that the scheduler granted.")
JOB_MEMORY_ALLOCATED = _metric("omnistat_job_memory_allocated_bytes", "Memory that the scheduler granted.")
# DOUBTFUL_SIGN stands for work that would have left no trace, such as a long call on a file.
CPU_SIGN, BYTES_SIGN, PROCESS_SIGN, STOPPED_SIGN, DOUBTFUL_SIGN = SIGNS = (
    "cpu",
    "bytes",
    "process",
    "stopped",
    "doubtful",
)
LIFE_SIGNS = _metric(
    "omnistat_job_life_signs_total", "Scans of the job's threads that found a sign of life. Label: sign."
)
SPIN_SECONDS = _metric(
    "omnistat_job_spin_seconds_total",
    "CPU time in waiting loops of MPI or a GPU. Label: seen (no: it may have been work).",
)
TOOL_CPU_SECONDS = _metric("omnistat_tool_cpu_seconds_total", "CPU time of omnistat-lite itself.")
TOOL_MEMORY = _metric("omnistat_tool_memory_bytes", "Anonymous memory of omnistat-lite itself.")

# A container's GPUs, from a collector that runs on its own
CONTAINER_MEMORY_USED, CONTAINER_MEMORY_TOTAL, CONTAINER_DUTY_CYCLE = (
    _metric(f"container_accelerator_{suffix}", f"{text} Labels: id, name, make, model, acc_id.")
    for suffix, text in (
        ("memory_used_bytes", "GPU memory of the container's own processes."),
        ("memory_total_bytes", "Memory of the whole GPU."),
        ("duty_cycle", "Utilisation of the whole GPU, in per cent."),
    )
)

# Inside the GPU: running totals from zero. Each writer has its own value of the label `trace`
KERNEL_COUNT = _metric("omnistat_kernel_dispatch_count", "Dispatches so far. Labels: card, kernel, trace.")
KERNEL_DURATION = _metric("omnistat_kernel_total_duration_ns", "The time that they took. The same labels.")
KERNEL_DROPPED = _metric("omnistat_kernel_dropped_dispatches", "Records that were not counted. Label: trace.")
HARDWARE_COUNTER = _metric("omnistat_hardware_counter", "A GPU's counter. Labels: card, name, source, trace.")

# The count in the job's output. Each has the labels `counter`, `unit` and `format`
PROGRESS = PROGRESS_DONE, PROGRESS_TOTAL, PROGRESS_RATE, PROGRESS_LEFT, PROGRESS_LEAST_LEFT = (
    _metric("omnistat_progress_done", "How far the job's main count has got."),
    _metric("omnistat_progress_goal", "The count at which it ends, if the output says."),
    _metric("omnistat_progress_per_second", "Its rate over the later half of its time so far."),
    _metric("omnistat_progress_seconds_left", "The time to its end at that rate."),
    _metric("omnistat_progress_least_seconds_left", "The same at its best recent rate, once that is steady."),
)
OUTPUT_ADVANCES = _metric("omnistat_output_advances_total", "How often any count has advanced. No labels.")

# Events: one sample each, at the time of the event
UNAVAILABLE = _metric("omnistat_source_unavailable", "Something could not be read. Labels: source, reason.")
STORAGE_UNCOUNTED = _metric(
    "omnistat_job_storage_uncounted",
    "A file system that bypasses the count of storage is mounted. Label: type.",
)
SUSPENDED = "the job was suspended"  # as a gap's reason
GAP = _metric("omnistat_gap_start", "Samples are missing from here on. Label: reason.")
COLLECTOR_STARTED = _metric("omnistat_collector_started", "A collector took its first sample.")
COLLECTOR_STOPPED = _metric("omnistat_collector_stopped", "A collector took its last sample, as asked.")
PHASE_BEGIN = _metric("omnistat_phase_begin", "The nth round of a phase began on this node. Label: name.")
PHASE_END = _metric("omnistat_phase_end", "It ended on this node. Label: name.")
ANNOTATION = _metric("omnistat_annotation", "The rank that called `annotate`. Label: name, none for --end.")
FOM = _metric(
    "omnistat_fom", "A figure of merit that the application gave. Labels: name, and source if it was printed."
)
FOM_NOT_FINITE = _metric("omnistat_fom_not_finite", "How often it gave NaN or infinity. The same labels.")
PHASE_SUMMED = _metric(
    "omnistat_phase_summed", "Rounds too many to list. Labels: name, stat (count, sum, span)."
)
FOM_SUMMED = _metric(
    "omnistat_fom_summed", "Values too many to list. Labels: name, stat (count, sum, min, max)."
)
COMMAND_PEAK = _metric("omnistat_command_max_rss_bytes", "Peak memory of the largest process under `run`.")


class GpuMetrics:
    """One vendor's names for the quantities that both vendors have. All carry the label `card`."""

    def __init__(self, prefix: str, link: str) -> None:
        def metric(suffix: str, text: str) -> Metric:
            return _metric(f"{prefix}_{suffix}", text)

        self.count = metric("num_gpus", "GPUs that are being read. No card label.")
        self.info = metric(
            "version_info", "1. Labels: type, uuid, serial, pci, driver_ver, vbios, held, power."
        )
        self.utilization = metric("utilization_percentage", "Share of time in which any kernel ran.")
        self.memory_used = metric("vram_used_bytes", "GPU memory in use.")
        self.memory_total = metric("vram_total_bytes", "The GPU's total memory.")
        self.memory_used_percent = metric("vram_used_percentage", "Share of GPU memory in use.")
        self.memory_busy = metric("vram_busy_percentage", "Share of time in which memory was accessed.")
        self.power = metric("average_socket_power_watts", "Power drawn.")
        self.energy = metric("energy_joules", "Energy used since the driver was loaded.")
        self.temperature = metric("temperature_celsius", "Temperature of the chip. Label: location.")
        self.memory_temperature = metric("temperature_memory_celsius", "That of its memory. Label: location.")
        self.clock = metric("sclk_clock_mhz", "Clock of the compute units.")
        self.memory_clock = metric("mclk_clock_mhz", "Clock of the memory.")
        self.power_cap = metric("power_cap_watts", "The power limit in force.")
        self.throttled = metric("throttled_ratio", "Share of time slowed, 0 to 1. Label: reason, or any.")
        self.ecc_errors = metric("ecc_errors_total", "ECC and RAS errors so far. Label: kind.")
        self.pcie = metric("pcie_bytes_per_second", "PCIe traffic. Label: direction (rx or tx).")
        self.pcie_width = metric("pcie_link_width", "The lanes that its PCIe link uses.")
        self.pcie_max_width = metric("pcie_max_link_width", "The most lanes that it can use.")
        self.pcie_replays = metric("pcie_replays_total", "Packets that the link had to send again.")
        self.link_read = metric(f"{link}_total_read_kilobytes", "KiB received from other GPUs so far.")
        self.link_written = metric(f"{link}_total_write_kilobytes", "KiB sent to other GPUs so far.")
        self.compute_units = metric("num_compute_units", "The GPU's compute units, or multiprocessors.")
        self.occupied_units = metric("compute_unit_occupancy", "Those of them that are occupied.")
        self.decoder = metric("average_decoder_utilization_percentage", "Use of the video decoders.")
        self.encoder = metric("average_encoder_utilization_percentage", "Use of the video encoders.")
        self.process_memory = metric("process_vram_bytes", "GPU memory of one process. Label: pid.")
        self.process_utilization = metric("process_utilization_percentage", "Its use of the GPU. Label: pid.")
        # Tells the exporter of a process with neither figure. It is never stored or served.
        self.process_unmeasured = Metric(f"{prefix}_process_unmeasured", "gauge", "")
        self.process_lifetime_utilization = metric(
            "process_lifetime_utilization_percentage", "The same over its life, from accounting. Label: pid."
        )


GPU = {"amd": GpuMetrics("rocm", "xgmi"), "nvidia": GpuMetrics("nvml", "nvlink")}
del CATALOGUE[GPU["amd"].pcie.name]  # never recorded, since its unit is in doubt
RAS_BLOCKS = "umc sdma gfx mmhub athub pcie_bif hdp xgmi_wafl df smn sem mp0 mp1 fuse mca vcn jpeg ih mpio"
RAS_ERRORS = {
    (block, kind): _metric(
        f"rocm_ras_{block}_{kind}_count", f"{kind.capitalize()} errors of one block so far."
    )
    for block in RAS_BLOCKS.split()
    for kind in ("correctable", "uncorrectable", "deferred")
}
HEALTH_SECONDS = 30  # between two readings of errors and congestion, of which a job needs only the totals


def energy_includes_cpu(model: str | None) -> bool:
    """Whether this NVIDIA GPU shares a module with a Grace CPU, all of which its energy counter may cover."""
    return bool(re.search(r"\bG[HB]\d", model or ""))


class GpuPeriods(NamedTuple):
    """The least seconds between two readings of a job's GPU. 0 means with every sample."""

    sample: float = 0
    details: float = 1  # at an interval of 1 s, and less at shorter ones
    processes: float = 1
    totals: float = 1
    energy: float = 0

    def details_at(self, interval: float) -> float:
        return max(self.details * min(interval, 1), 1)

    def processes_at(self, interval: float) -> float:
        return max(self.processes, self.details_at(interval))


# NVML's values change ten times a second at most, and its energy counter costs as much as 120 other calls.
GPU_PERIODS = {
    "amd": GpuPeriods(details=5, totals=5),
    "nvidia": GpuPeriods(sample=0.1, processes=2, totals=10, energy=30),
}
