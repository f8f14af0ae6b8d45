"""The public surface, pinned in surface.txt. The head of that file says when a line may go."""

import dataclasses
import inspect
import json
import re
import shutil
import socket
import sys

import click
import pytest
import requests
from support.tool import CHECKOUT

import omnistat_lite
from omnistat_lite import cli, metrics
from omnistat_lite.analysis.changes import Changes
from omnistat_lite.analysis.publishing import INTERNAL
from omnistat_lite.analysis.scaling import ScaledRun, Study
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.api import OpenJob
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.settings import KEYS
from omnistat_lite.exporter import amd_names

PINNED = [line.split(" ", 1) for line in (CHECKOUT / "tests/surface.txt").read_text().splitlines()]
SAMPLES = CHECKOUT / "tests/samples"


def pinned(kind):
    return {name for each, name in PINNED if each == kind}


def commands(tool):
    for name in cli.COMMANDS:
        yield f"omnistat-lite {name}"
        for option in cli.load_command(name).params:
            if isinstance(option, click.Option):
                for choice in getattr(option.type, "choices", [""]):
                    yield from (f"omnistat-lite {name} {flag} {choice}".strip() for flag in option.opts)
    for program in sorted(CHECKOUT.glob("scripts/omnistat-*")):
        if "lite" not in program.name:
            yield program.name
            usage = tool.shell(f"{program.name} --help").stdout.partition("\n\n")[0]
            yield from (f"{program.name} {flag}" for flag in re.findall(r"(?<![\w-])--?[a-z]+", usage))


def settings(tool):
    return (f"[{each.metadata['section']}] {each.name}" for each in KEYS.values())


def metric_names(tool):
    return [*metrics.CATALOGUE, *amd_names.FIELDS]


def declared_keys(kind, path):
    for field in (each for each in dataclasses.fields(kind) if each.metadata != INTERNAL):
        yield f"{path}.{field.name}"
        for word in re.findall(r"\w+", field.type):
            if dataclasses.is_dataclass(inner := getattr(sys.modules[kind.__module__], word, None)):
                yield from declared_keys(inner, f"{path}.{field.name}")


def printed_keys(value, path):
    for item in value if isinstance(value, list) else ():
        yield from printed_keys(item, path)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from printed_keys(item, f"{path}.{key}")


def output_keys(tool):
    for sample in SAMPLES.iterdir():
        shutil.copytree(sample, tool.data, dirs_exist_ok=True)
    (job,) = (path.name for path in (SAMPLES / "format-1-indexed").iterdir())
    yield "report.format"
    yield from declared_keys(Summary, "report")  # also those that this job leaves empty
    tool("jobs", "--job", job)  # saves the figures, which the copies below could not work out
    for task in (1, 2):
        facts = shutil.copytree(tool.data / job, tool.data / f"9{task}") / "job.json"
        facts.write_text(
            json.dumps(json.loads(facts.read_text()) | {"id": f"9{task}", "aliases": [f"9_{task}"]})
        )
    yield from printed_keys(json.loads(tool("jobs", "--json").stdout), "jobs")
    yield from printed_keys(json.loads(tool("jobs", "--by", "name", "--json").stdout), "jobs")
    yield from (f"compare.{key}" for key in json.loads(tool("compare", "9", "--json").stdout))
    for key, kind in (("scaling", ScaledRun), ("study", Study), ("changes", Changes)):
        yield from declared_keys(kind, f"compare.{key}")
    columns = tool("jobs", "--csv").stdout.splitlines()[0].split(",")
    yield from (f"jobs-csv.{column}" for column in columns if not column.startswith("merit_"))
    yield from (f"accounting.{key}" for key in re.findall(r"(\w+)=", tool("report", "--accounting").stdout))
    for name, flags in (("export", []), ("export-kernels", ["--kernels"])):
        header = tool("export", "--job", job, *flags).stdout.splitlines()[0]
        yield from (f"{name}.{column}" for column in header.split(","))


def python_api(tool):
    members = {f"open_job().{name}": each for name, each in vars(OpenJob).items() if not name.startswith("_")}
    for name, each in (
        {name: getattr(omnistat_lite, name) for name in omnistat_lite.__all__} | members
    ).items():
        yield f"{name}({', '.join(inspect.signature(each).parameters)})" if inspect.isfunction(each) else name


OFFERED = {
    "command": commands,
    "setting": settings,
    "metric": metric_names,
    "key": output_keys,
    "python": python_api,
}


@pytest.mark.parametrize("kind", OFFERED)
def test_what_is_offered_is_what_is_pinned(tool, kind):
    offered = set(OFFERED[kind](tool))
    assert sorted(pinned(kind) - offered) == [], "a break needs a gain for users and an upgrade step"
    assert sorted(offered - pinned(kind)) == [], "add these to surface.txt and to the manual"


@pytest.mark.parametrize("variable", sorted(pinned("variable")))
def test_a_variable_gives_its_setting(variable):
    name, setting = variable.split()
    assert str(getattr(load_settings(None, {name: "3"}), setting)).endswith("3")


def test_exit_codes(tool):
    for line in pinned("exit"):
        status, command = line.split(" ", 1)
        tool.shell(command, status=int(status))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.parametrize("server", ["collector", "rdc", "serve", "job"])
def test_routes_answer(tool, server):
    port = free_port()
    shutil.copytree(SAMPLES / "format-1", tool.data)
    config = tool.configure(f"[omnistat.collectors]\nport = {port}\nenable_kernel_trace = True\n")
    command = {
        "collector": ["collector", "--port", port],
        "rdc": ["collector", "--port", 0, "--rdc-port", port],
        "serve": ["serve", "--port", port],
        "job": ["run", "--config", config, "--no-report", "--", "sh", "-c", "echo begun; exec sleep 60"],
    }[server]
    routes = [route.split()[1:] for route in sorted(pinned("route")) if route.startswith(f"{server} ")]
    assert routes
    with tool.popen(*command) as process, requests.Session() as session:
        session.trust_env = False
        try:
            assert process.stdout.readline()
            for method, path, status in routes:
                answer = session.request(method, f"http://127.0.0.1:{port}{path}", timeout=30)
                assert answer.status_code == int(status), (method, path, answer.text)
                assert "<html" not in answer.text.lower(), f"no such route: {method} {path}"
        finally:
            process.terminate()
