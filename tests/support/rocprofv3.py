"""A stand-in for ROCm's rocprofv3, and a writer of its files.

As in rocprofiler-sdk's source/bin/rocprofv3.py: options end at `--`, --kernel-trace takes an optional
value, --pmc and --output-format take lists, the default format is not CSV, and the application replaces the
process. The application's own process then writes DIR/HOST/PID_*.csv, with the columns of
source/lib/output/generateCSV.cpp and times on CLOCK_BOOTTIME. Here that is `rocprofv3.py app AGENT`.
"""

import argparse
import os
import sys
import time
from pathlib import Path

SIZES = "LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count"
KERNEL_COLUMNS = f"""Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name
    Correlation_Id Start_Timestamp End_Timestamp {SIZES} Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z
    Grid_Size_X Grid_Size_Y Grid_Size_Z""".split()
COUNTER_COLUMNS = f"""Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id
    Kernel_Name Workgroup_Size {SIZES} Counter_Name Counter_Value Start_Timestamp End_Timestamp""".split()
AGENT_COLUMNS = ["Node_Id", "Logical_Node_Id", "Agent_Type", "Location_Id", "Domain", "Gpu_Id", "Name"]


def write_csv(path, columns, rows):
    """Text is put in quotes, and nothing is escaped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.write(",".join(f'"{name}"' for name in columns) + "\n")
        for row in rows:
            cells = (row.get(name, 1) for name in columns)
            file.write(",".join(f'"{cell}"' if isinstance(cell, str) else str(cell) for cell in cells) + "\n")
    return path


def dispatch(number, kernel, start_ns, duration_ns, agent="Agent 1", thread=7):
    return {
        "Kind": "KERNEL_DISPATCH",
        "Agent_Id": agent,
        "Thread_Id": thread,
        "Dispatch_Id": number,
        "Kernel_Name": kernel,
        "Start_Timestamp": start_ns,
        "End_Timestamp": start_ns + duration_ns,
    }


def counted(dispatches, **values):
    return [
        {**row, "Counter_Name": name, "Counter_Value": value}
        for row in dispatches
        for name, value in values.items()
    ]


def write_agents(path, buses):
    """One CPU, then a GPU on each of these PCI buses."""
    gpus = [
        {"Node_Id": n, "Logical_Node_Id": n, "Agent_Type": "GPU", "Location_Id": bus << 8, "Domain": 0}
        for n, bus in enumerate(buses, 1)
    ]
    write_csv(path, AGENT_COLUMNS, [{"Node_Id": 0, "Logical_Node_Id": 0, "Agent_Type": "CPU"}, *gpus])


def application(agent):
    """Runs "gemm" for 1 ms three times, and prints when."""
    print(f"ran at {time.time()}")
    if os.environ.get("ROCPROF_OUTPUT_FORMAT") == "csv" and os.environ["ROCPROF_KERNEL_TRACE"] == "1":
        stem = f"{os.environ['ROCPROF_OUTPUT_PATH']}/{os.uname().nodename}/{os.getpid()}_"
        Path(os.environ.get("ROCPROF_TMPDIR", "."), ".rocprofv3").mkdir(exist_ok=True)  # for its records
        now = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        rows = [dispatch(n, "gemm", now - n * 10**6, 10**6, agent, os.getpid()) for n in (3, 2, 1)]
        write_csv(Path(stem + "kernel_trace.csv"), KERNEL_COLUMNS, rows)
        write_agents(Path(stem + "agent_info.csv"), (0x11, 0x10))
        if names := os.environ["ROCPROF_COUNTERS"].split()[1:]:
            rows = counted(rows, **dict.fromkeys(names, 10.5))
            write_csv(Path(stem + "counter_collection.csv"), COUNTER_COLUMNS, rows)


def profiler(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--kernel-trace", nargs="?", const="1", default="0", choices=("0", "1"))
    parser.add_argument("--pmc", nargs="*", default=[])
    parser.add_argument("-f", "--output-format", nargs="+", default=["rocpd"], choices=("csv", "rocpd"))
    parser.add_argument("-d", "--output-directory", default=".")
    end = words.index("--")
    options, command = parser.parse_args(words[:end]), words[end + 1 :]
    told = {
        "ROCPROF_KERNEL_TRACE": options.kernel_trace,
        "ROCPROF_COUNTERS": " ".join(["pmc:", *options.pmc]),
        "ROCPROF_OUTPUT_FORMAT": ",".join(options.output_format),
        "ROCPROF_OUTPUT_PATH": options.output_directory,
    }
    os.execvpe(command[0], command, {**os.environ, **told})


def install(tool):
    """Returns the environment in which it is found."""
    program = tool.folder / "profiler/bin/rocprofv3"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!{tool.python} -I\n{Path(__file__).read_text()}")
    program.chmod(0o755)
    return {"ROCM_HOME": str(program.parents[1]), "APP": f"{program} app"}


if __name__ == "__main__":
    if sys.argv[1] == "app":
        application(f"Agent {sys.argv[2]}")
    else:
        profiler(sys.argv[1:])
