"""A real load that reports what the kernel says of it: workload.py CPU_SECONDS MEBIBYTES [REPORT_FILE]"""

import json
import os
import resource
import sys
import time

began = time.monotonic()
memory = b"x" * (int(sys.argv[2]) << 20)
held_until = time.monotonic() + (time.monotonic() - began) / 2  # getting it can use up all the CPU time
while time.process_time() < float(sys.argv[1]):
    pass
time.sleep(max(held_until - time.monotonic(), 0))
del memory  # giving it back takes time too, which belongs in the report
usage = resource.getrusage(resource.RUSAGE_SELF)
if len(sys.argv) > 3:
    with open(os.path.expandvars(sys.argv[3]), "w") as report:
        with open("/proc/self/statm") as statm:
            libraries = int(statm.read().split()[2]) * resource.getpagesize()
        cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
        json.dump({"cpu_seconds": cpu, "peak_bytes": peak, "mapped_bytes": libraries}, report)
os._exit(0)
