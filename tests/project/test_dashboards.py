"""Every query of the Grafana dashboards, on stored data, against loads that are known."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
import requests
import yaml
from support import gpus, nvidia
from support.gpus import GIB, constant
from support.tool import CHECKOUT
from support.waiting import wait_for

NODE = os.uname().nodename.split(".")[0]
MEMORY = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
POWER_CAPPED = 4  # NVML's bit
HELD_BYTES = 200 << 20
# Unit, and the values of AMD 0, AMD 1 and NVIDIA 0.
GPU_PANELS = {
    "GPU utilisation": ("percent", 11, 22, 33),
    "GPU memory in use": ("bytes", 4 * GIB, 5 * GIB, 6 * GIB),
    "GPU power": ("watt", 310, 320, 330),
    "GPU temperature": ("celsius", 61, 62, 63),
    "GPU clock": ("suffix: MHz", 1510, 1520, 1530),
    "GPU throttling": ("percentunit", 0, 0.25, 1),
}
COUNTERS = {
    ("network", "received"): "omnistat_network_rx_bytes",
    ("network", "sent"): "omnistat_network_tx_bytes",
    ("local disks", "read"): "omnistat_host_io_read_local_total_bytes",
    ("local disks", "written"): "omnistat_host_io_write_local_total_bytes",
}
WORKLOAD = f"""
import os, time
held, began, ticks = b"x" * {HELD_BYTES}, time.time(), []
with open("written", "wb", buffering=0) as file:
    while time.time() < began + 4:
        ticks.append((time.time(), time.process_time()))
        file.write(bytes(1 << 16))
        os.fsync(file.fileno())
        while time.time() < ticks[-1][0] + 0.02: pass
        time.sleep(0.02)
print([list(tick) for tick in ticks])
"""


def dashboard(name):
    return json.loads((CHECKOUT / f"deploy/grafana/dashboards/{name}.json").read_text())


def filled(text, **variables):
    return re.sub(r"\$(\w+)", lambda found: variables[found[1]], text)


def simulate(tool):
    def loads(place):
        names = ("utilization", "memory", "power", "temperature", "clock")
        return {name: constant(row[1 + place]) for name, row in zip(names, GPU_PANELS.values())}

    amd = [gpus.Gpu(**loads(0)), gpus.Gpu(**loads(1), amd=gpus.AmdTraits(power_throttled=0.25))]
    green = [nvidia.Gpu(**loads(2), clock_events=constant(POWER_CAPPED))]
    return gpus.simulate_amd(tool.folder / "rocm", amd) | nvidia.simulate_nvidia(tool.folder / "nvml", green)


def ask(url, route, **arguments):
    answer = requests.get(f"{url}/api/v1/{route}", params=arguments, timeout=30)
    assert answer.ok, answer.text
    return answer.json()["data"]


def draw(url, name, job, start, end, step):
    """As Grafana does: the variables in turn, then the panels. Gives (unit, curves by legend) by title."""
    board, chosen, span = dashboard(name), {}, {"start": start, "end": end}
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            match, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            offered = ask(url, f"label/{label}/values", **{"match[]": filled(match, **chosen)}, **span)
            assert offered == [{"job": job, "node": NODE}[variable["name"]]]
            chosen[variable["name"]] = variable.get("allValue", offered[0])
    panels = {}
    for panel in board["panels"]:
        curves = {}
        for target in panel["targets"]:
            query = filled(target["expr"], **chosen)
            for series in ask(url, "query_range", query=query, step=step, **span)["result"]:
                legend = filled(re.sub(r"{{(\w+)}}", r"$\1", target["legendFormat"]), **series["metric"])
                legend = legend.removeprefix(f"{NODE} ")
                assert legend not in curves
                curves[legend] = {at: float(value) for at, value in series["values"]}
        title = panel["title"].removeprefix("Whole node: ").lower()
        panels[title] = (panel["fieldConfig"]["defaults"]["unit"], curves)
    return panels


def take(panels, title, unit):
    its_unit, curves = panels.pop(title.lower())
    assert its_unit == unit
    return curves


def levels(curves):
    return {legend: sum(curve.values()) / len(curve) for legend, curve in curves.items()}


def check_gpus_and_node(url, panels, end):
    for title, (unit, *values) in GPU_PANELS.items():
        expected = dict(zip(("AMD 0", "AMD 1", "NVIDIA 0"), values))
        assert levels(take(panels, title, unit)) == pytest.approx(expected, rel=0.02), title
    cores = levels(take(panels, "CPU cores", "none"))
    assert 0 <= cores["busy"] <= cores["fitted"] == os.cpu_count()
    memory = levels(take(panels, "Memory", "bytes"))
    assert HELD_BYTES < memory["in use"] < memory["fitted"] == MEMORY

    # Others use this machine's disks and network too, so the truth is the stored counter.
    rates = {title: take(panels, title, "binBps") for title in ("network", "local disks")}
    for (title, word), counter in COUNTERS.items():
        for series in ask(url, "query", query=f"{counter}[1m]", time=end)["result"]:
            curve = rates[title].pop(f"{series['metric'].get('interface', '')} {word}".strip())
            for at, rate in curve.items():
                (t0, before), (t1, after) = [each for each in series["values"] if each[0] <= at][-2:]
                assert rate == pytest.approx((float(after) - float(before)) / (t1 - t0), rel=1e-3)
    assert rates == {"network": {}, "local disks": {}}
    return cores["busy"]


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.full
def test_a_recorded_job_through_serve(tool):
    arguments = ("run", "--no-report", "--interval", "0.2", "--", tool.python, "-c", WORKLOAD)
    ticks = json.loads(tool(*arguments, env=simulate(tool)).stdout)
    job = tool.report()["job"]
    # What is read once a second needs two readings.
    start = int(datetime.fromisoformat(job["start"]).timestamp() * 5) / 5 + 2.5
    start = max(start, round(ticks[0][0]) + 1.1)
    end = round(start + 0.2 * int((ticks[-1][0] - start) / 0.2), 1)
    (t0, before), *_, (t1, after) = (tick for tick in ticks if start - 0.3 <= tick[0] <= end - 0.1)
    busy = (after - before) / (t1 - t0)

    with running(tool.popen("serve")) as server:
        url = server.stdout.readline().strip()
        panels = draw(url, "job", job["id"], start, end, 0.2)
        assert check_gpus_and_node(url, panels, end) > busy - 0.15
        assert levels(take(panels, "The job's CPU cores", "none"))["busy"] == pytest.approx(busy, abs=0.15)
        memory = levels(take(panels, "The job's memory", "bytes"))
        assert memory["in use"] == pytest.approx(HELD_BYTES, rel=0.15)
        assert not panels

        panels = draw(url, "node", job["id"], start, end, 0.2)
        check_gpus_and_node(url, panels, end)
        assert levels(take(panels, "Jobs", "none")) == {f"{job['id']} {job['user']}": 1}
        assert not panels


@pytest.mark.full
def test_the_collector_through_the_prometheus_of_the_compose_file(tool):
    job_file, config = tool.folder / "job", tool.folder / "prometheus.yml"
    job_file.write_text('{"RMS_JOB_ID": "17", "RMS_JOB_USER": "ada"}')
    settings = tool.configure(f"[omnistat.collectors.rms]\njob_detection_file = {job_file}\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    url = f"http://{address}"

    def scrapes():
        with contextlib.suppress(requests.ConnectionError, AssertionError):
            found = ask(url, "query", query="omnistat_info[1m]")["result"]
            return found and len(found[0]["values"]) >= 6 and found[0]["values"]

    with running(tool.popen("collector", "--port", 0, "--config", settings, env=simulate(tool))) as collector:
        target = collector.stdout.readline().split("/")[2]
        shipped = (CHECKOUT / "deploy/prometheus.yml").read_text()
        config.write_text(shipped.replace("127.0.0.1:5000", target).replace("15s", "1s"))
        flags = [f"--config.file={config}", f"--web.listen-address={address}"]
        with running(subprocess.Popen(["prometheus", *flags], cwd=tool.folder)):
            start, end = int(wait_for(scrapes, "six scrapes", 60)[3][0]), int(time.time()) - 1
            panels = draw(url, "job", "17", start, end, 1)
            check_gpus_and_node(url, panels, end)
            # The collector does not know the job's processes, and the node's figures must not stand in.
            assert panels == {"the job's cpu cores": ("none", {}), "the job's memory": ("bytes", {})}

            panels = draw(url, "node", "17", start, end, 1)
            check_gpus_and_node(url, panels, end)
            assert panels == {"jobs": ("none", {"17 ada": dict.fromkeys(range(start, end + 1), 1)})}


@pytest.mark.parametrize(("name", "job"), [("node", ""), ("job", "1"), ("job", "2")])
def test_node_figures_when_one_job_follows_another(name, job, tmp_path):
    """Prometheus's own engine, on scrapes 15 s apart. Job 2 takes over at 75 s, and is the quieter one."""
    loads = {
        **{counter: 1000 * (place + 1) for place, counter in enumerate(COUNTERS.values())},
        "omnistat_host_cpu_aggregate_core_utilization": 3,
        "omnistat_host_cpu_num_logical_cores": 64,
        "omnistat_host_mem_total_bytes": 500,
        "omnistat_host_mem_available_bytes": 400,
        "rmsjob_info": 1,
    }
    series = []
    for metric, load in loads.items():
        first = second = f"{load}+0x4"
        if metric in COUNTERS.values():
            first, second = f"0+{30 * load}x4", f"{150 * load}+{15 * load}x4"
        series += [
            {"series": f'{metric}{{instance="n1", jobid="1"}}', "values": f"{first} stale"},
            {"series": f'{metric}{{instance="n1", jobid="2"}}', "values": f"_ _ _ _ _ {second}"},
            {"series": f'{metric}{{instance="n2", jobid="3"}}', "values": "7+7x9"},
        ]
    expected = {
        "cpu cores": (3, 64),
        "memory": (100, 500),
        "network": (1000, 2000),
        "local disks": (3000, 4000),
    }
    cases = [
        {
            "expr": filled(target["expr"], job=job, node=".+" if job else "n1"),
            "eval_time": "95s",
            "exp_samples": [] if job == "1" else [{"labels": '{instance="n1"}', "value": value}],
        }
        for panel in dashboard(name)["panels"]
        for target, value in zip(
            panel["targets"], expected.pop(panel["title"].removeprefix("Whole node: ").lower(), ())
        )
    ]
    assert not expected
    path = tmp_path / "cases.yml"
    test = {"interval": "15s", "input_series": series, "promql_expr_test": cases}
    path.write_text(yaml.safe_dump({"evaluation_interval": "5s", "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_job_dashboard_tells_the_jobs_share_from_the_whole_node():
    for panel in dashboard("job")["panels"]:
        for target in panel["targets"]:
            whole = bool(re.search("omnistat_(host|network)_", target["expr"]))
            assert panel["title"].startswith("Whole node") == whole
            assert 'jobid="$job"' in target["expr"]
