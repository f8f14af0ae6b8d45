"""Each module's `measure(bench)` yields rows of the table, and sentences to print beneath it."""

NAMES = (
    "default",
    "collector",
    "nvidia",
    "stacks",
    "output",
    "open_files",
    "tracing",
    "flatness",
    "start_stop",
    "small_report",
    "large_report",
    "comparing",
    "rounds",
    "watchdog",
    "slowdown",
    "big_node",
    "files",
    "growth",
    "thousand",
)
