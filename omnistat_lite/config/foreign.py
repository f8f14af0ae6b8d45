"""Keys that Omnistat reads and this program does not. Its users' files hold them, so they are no typos."""

from __future__ import annotations

_KEYS = {
    "omnistat.collectors": """
        enable_events enable_kmsg enable_perf_collector_subtimers
        enable_rocprofiler enable_rocprofiler_legacy""",
    "omnistat.collectors.contrib.kmsg": "include_existing min_severity",
    "omnistat.collectors.host": "cpu_load_sampling_interval enable_proc_io_stats proc_io_cmds_exclude",
    "omnistat.collectors.rocprofiler": "counters metrics profile sampling_mode",
    "omnistat.query": "prometheus_url",
    "omnistat.usermode": """
        fom_check_frequency_secs prometheus_binary prometheus_corebinding
        prometheus_datadir prometheus_logfile ssh_key""",
}


def is_foreign(section: str, key: str) -> bool:
    return key in _KEYS.get(section, "").split()
