"""A job's own VictoriaMetrics scrapes 1,000 simulated nodes, each on its port with real blocks and token."""

import random
import resource
import threading
import time

from flask import Flask, Response, request
from waitress.server import create_server

from benchmarks.meters import cpu_seconds, pss_mib
from benchmarks.table import amount, row, verdict
from omnistat_lite import metrics
from omnistat_lite.collector.app import Backlog
from omnistat_lite.collector.messages import Target
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.process import read_small
from omnistat_lite.supervisor.database import Database
from omnistat_lite.supervisor.interval import scrape_seconds
from omnistat_lite.web import access, server

SECRETS = Target.at("")  # one server stands in for all the collectors


def series_of_a_node():
    amd = metrics.GPU["amd"]
    seldom = (amd.pcie_width, amd.pcie_max_width, amd.pcie_replays)
    gpu = [each for each in vars(amd).values() if "process" not in each.name and each not in seldom]
    host = [name for name in metrics.CATALOGUE if name.startswith(("omnistat_host", "omnistat_job"))]
    return (*host, *(metric.series(card=card) for metric in gpu for card in range(8)))


def serve(backlogs):
    """Returns each node's target."""
    listeners = {node: server.listen(server.LOOPBACK, 0) for node in backlogs}
    by_port = {str(listeners[node].getsockname()[1]): backlog for node, backlog in backlogs.items()}
    app = Flask(__name__)
    app.add_url_rule("/samples", "samples", lambda: Response(by_port[request.host.partition(":")[2]].drain()))
    access.admit_only_owner(app, 0, SECRETS.token)
    options = {"connection_limit": 4 * len(backlogs), "asyncore_use_poll": True}
    threading.Thread(
        target=create_server(app, sockets=list(listeners.values()), **options).run, daemon=True
    ).start()
    return {node: SECRETS._replace(address=server.authority(each)) for node, each in listeners.items()}


def measure(bench):
    count, interval = bench.size((1000, 10), (20, 0.1))
    per_scrape = round(scrape_seconds(interval) / interval)
    ticks = per_scrape * bench.size(2, 1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    backlogs = {f"node{number}": Backlog(SECRETS.seal) for number in range(count)}
    packers = {node: Packer(writer) for writer, node in enumerate(backlogs)}
    job = Job("1", "me", "slurm", dict.fromkeys(backlogs, Allocation()), interval_seconds=interval)
    series, dice = series_of_a_node(), random.Random(1)
    victoria, log = bench.programs / "victoria-metrics", bench.folder() / "log"
    database = Database(victoria, job, Settings(), log, print)
    try:
        database.tend(serve(backlogs))
        pids = [
            int(pid) for pid in read_small(f"/proc/self/task/{threading.get_native_id()}/children").split()
        ]
        began = time.monotonic()
        for tick in range(ticks):
            if tick == ticks - per_scrape:  # by now the series are registered
                cpu_before, since = cpu_seconds(pids), time.monotonic()
            for node, backlog in backlogs.items():
                table = Table(series, [round(1000 * time.time())], [dice.randrange(1000) for _ in series])
                backlog.add(packers[node].pack({"instance": node, "jobid": "1", "user": "me"}, [table]))
            time.sleep(max(began + (tick + 1) * interval - time.monotonic(), 0))
        cores = (cpu_seconds(pids) - cpu_before) / (time.monotonic() - since)
        memory = pss_mib(pids)
        time.sleep(scrape_seconds(interval) + 3)  # until each node has been scraped once more
        database.server.client.flush()
        ours = f'jobid="1",__name__=~"(omnistat|rocm)_.*",__name__!="{metrics.RECEIPT.name}"'
        scraped = sum(len(found.times) for found in database.server.client.export([ours]))
    finally:
        database.close(None)
    made = count * ticks * len(series)
    name = f"One VictoriaMetrics scraping {count:,} simulated nodes x {len(series)} series at {interval} s"
    yield row(
        f"{name}: samples stored", f"{scraped:,} of {made:,}", target="all", result=verdict(scraped == made)
    )
    yield row(f"{name}: its CPU and memory", f"{amount(cores, 'cores')}, {amount(memory, 'MiB')}")
