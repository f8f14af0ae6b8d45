"""Measures omnistat-lite beside Omnistat and node_exporter, and prints a Markdown table."""

import argparse
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.cluster import SYSTEM_PATH

from benchmarks import table
from benchmarks.bench import Bench
from benchmarks.measures import NAMES

LIMIT_SECONDS = 1500  # for one measure
# SLURM resolves no name where 127.0.0.1 is the only address. The bridge is an interface to report on, and
# leads nowhere. The shell stays, to reap orphans.
_INSIDE = """set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
ip link add eth0 type bridge
"$@" || exit
"""


def parse_options():
    def path(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add = parser.add_argument
    add(
        "--omnistat",
        type=path,
        metavar="PATH",
        help="Omnistat 1.14's source, with its requirements in PATH/.venv; any user must be able to run it",
    )
    add(
        "--node-exporter",
        type=path,
        metavar="FILE",
        default=shutil.which("prometheus-node-exporter"),
        help="default: Debian's prometheus-node-exporter, if it is installed",
    )
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME", help=", ".join(NAMES))
    add("--quick", action="store_true", help="small sizes, which only show that it works")
    add("--inside", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.omnistat and not (options.omnistat / ".venv/bin/python").exists():
        parser.error(f"{options.omnistat}/.venv must be a virtual environment with Omnistat's requirements")
    return options


def measure_here(options):
    name, folder = options.inside
    for result in importlib.import_module(f"benchmarks.measures.{name}").measure(Bench(options, folder)):
        print(json.dumps(result), flush=True)


def measure_apart(name):
    """Its results, and why it failed if it did. Nothing in its namespaces can reach out or outlive it."""
    private = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        private.append("--map-root-user")
    with tempfile.TemporaryDirectory(prefix="olb-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)  # the cluster's jobs run as another user
        command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--inside", name, folder]
        with subprocess.Popen(
            [*private, "sh", "-c", _INSIDE, "sh", *command],
            env={"PATH": SYSTEM_PATH, "PYTHONPATH": os.environ["PYTHONPATH"], "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as child:
            try:
                output, errors = child.communicate(timeout=LIMIT_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
                output, errors = child.communicate()[0], f"not done after {LIMIT_SECONDS} s"
            finally:
                child.kill()
    failure = (errors.strip() or f"status {child.returncode}") if child.returncode else None
    return [json.loads(line) for line in output.splitlines()], failure


def main():
    options = parse_options()
    if options.inside:
        return measure_here(options)
    machine = table.machine()
    results, failures = [], {}
    if options.quick:
        results.append("**Quick sizes: these figures mean nothing.**")
    if not options.omnistat:
        results.append("Left out: Omnistat and the ratios to it. Give --omnistat.")
    for name in options.only:
        began = time.monotonic()
        found, failure = measure_apart(name)
        results += found
        if failure:
            failures[name] = failure
        print(f"{name}: {failure or 'done'} ({time.monotonic() - began:.0f} s)", file=sys.stderr)
    print(table.render(machine, results, failures))
    return 1 if failures else 0


sys.exit(main())
