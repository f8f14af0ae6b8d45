"""The manual is true: its references are current, its links and names lead somewhere, and its examples work."""

import dataclasses
import gzip
import json
import os
import re
import shutil
import subprocess
import sys

import click
import pytest
import requests
import yaml
from support import manual, rocprofv3
from support.central import Central
from support.cluster import free_ports
from support.examples import RUN_BY
from support.exporter import exporting
from support.folders import open_folder
from support.gpus import Gpu, constant, simulate_amd
from support.manual import BLOCKS, PAGES, block
from support.package_copy import use_a_copy
from support.tool import CHECKOUT, Tool

from omnistat_lite import cli
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.settings import Settings, Thresholds
from omnistat_lite.findings.rules import RULES

pytestmark = pytest.mark.xdist_group("docs")
full = pytest.mark.full
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Every example is in one of these three tables or in support/examples.py, by its page and some words that only it holds there.

# Run as they stand, on recorded jobs: what they must print or put in a CSV file, and the files that they must leave.
ON_A_RECORDING = {
    ("comparing", "jobs --job"): (r'(?s)1235.*"id": "1234"',),
    ("comparing", "--csv"): (r"(?s)merit_cells_per_second.*1235.*4100000000",),
    ("comparing", "compare"): (r"cells_per_second", "both.pdf"),
    ("kernels", "sum by (kernel)"): (r"(?s)gemm.* 3000000",),
    ("kernels", "export --kernels"): (r"gemm", "kernels.csv"),
    ("troubleshooting", "doctor --job"): (r"finished",),
    ("queries", "--plot"): (r'(?s)"resultType".*,40\n', "cores.png"),
    ("queries", "top --job"): (r"GPU 0 +80%",),
    ("queries", "gzip"): (r"rocm_utilization_percentage,1234,", "1234.csv.gz"),
    ("reports", "--accounting"): (r'(?s)"solve".*jobid=1234 ', "1234.pdf", "1234.html", "plots/*.png"),
}
# Submitted as they stand to the test cluster: what the job's report must then hold.
UNDER_SLURM = {
    ("README", "srun ./my_app"): "80%",
    ("warnings", "--stop-on stall"): "80%",
    ("jobs", "#SBATCH"): "2 nodes",
    ("kernels", "trace --counters"): "gemm",
    ("kernels", "trace -- ./my_app"): "gemm",
    ("omnistat", "--stopexporters"): "80%",
}
# Only their omnistat-lite command lines are checked. They need:
NOT_RUN = {
    ("deploy", "docker build"): "a container engine",
    ("deploy", "docker compose"): "a container engine",
    ("deploy", "helm install"): "Kubernetes",
    ("exporter", "systemctl"): "systemd, and to change the machine",
    ("jobs", "# flux:"): "Flux; test_flux_jobs.py submits the script that the page links",
    ("jobs", "#PBS"): "PBS; test_pbs_jobs.py gives the script that the page links to a stand-in",
    ("kernels", "ROCP_TOOL_LIBRARIES"): "ROCm and Omnistat's library",
    ("performance", "benchmarks/run"): "Omnistat, and minutes of a quiet machine",
    (
        "installing",
        "pip install -r",
    ): "a URL and a wheel; test_installing.py makes its own, and installs in each way",
    ("installing", "site-install bundle"): "a site's prefix; test_site_install.py uses one of its own",
    ("installing", "module load"): "the same",
    ("jobs", "apptainer"): "Apptainer or pyxis, and an image",
}
# They take seconds each, and other tests draw the same reports.
SLOW = {("comparing", "compare"), ("queries", "--plot"), ("reports", "--accounting")}


def test_every_example_is_run_or_says_why_not(monkeypatch):
    monkeypatch.setattr(manual, "TAKEN", set())  # listing an example is not running it
    classed = [
        (page, block(page, words)) for page, words in [*ON_A_RECORDING, *UNDER_SLURM, *RUN_BY, *NOT_RUN]
    ]
    data = ("ini", "json", "yaml", "text")
    assert sorted(classed) == sorted((each.page, each.text) for each in BLOCKS if each.language not in data)
    assert not [each for each in BLOCKS if each.language == "text" and "omnistat-lite " in each.text]


def test_the_generated_files_are_current():
    for line in block("architecture", "scripts/list-metrics").splitlines():
        command, file = line.split(">")
        made = subprocess.check_output([sys.executable, *command.split()], cwd=CHECKOUT, text=True)
        assert (CHECKOUT / file).read_text() == made, f"run {line}"


@each_page
def test_links_lead_somewhere(page):
    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in manual.anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} - set(manual.links(PAGES[0])) == set()


def test_the_pages_that_the_code_names_exist():
    for folder in ("omnistat_lite", "config", "deploy", "flux", "pbs", "scripts", "slurm"):
        for path in (CHECKOUT / folder).rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", path.read_text(errors="replace")):
                    assert (CHECKOUT / name).exists(), path


@each_page
def test_files_and_flags_named_in_the_text_exist(page):
    for span in manual.spans(page):
        words = span.removeprefix("omnistat-lite ").partition(" -- ")[0].split() or [""]
        if re.fullmatch(r"(omnistat_lite|benchmarks|deploy|scripts|slurm|tests)/[\w/.-]*", words[0]):
            assert (CHECKOUT / words[0]).exists(), span
        if command := cli.load_command(words[0]):
            offered = {flag for each in command.params for flag in each.opts} | {"--help"}
            assert {word for word in words if re.match(r"--\w", word)} <= offered, span


def test_the_findings_page_names_every_threshold():
    named = set(manual.spans(CHECKOUT / "docs/findings.md"))
    assert {field.name for field in dataclasses.fields(Thresholds)} - named == set()


def test_every_rule_has_an_entry_with_an_example_and_a_case_for_ignoring_it():
    entries = dict(re.findall(r"^### (.*)\n\n((?:.+\n)+)", (CHECKOUT / "docs/findings.md").read_text(), re.M))
    assert set(entries) == {rule.name for rule in RULES}
    assert [name for name, text in entries.items() if not re.search(r"(?s)Example:.*Ignore\sit", text)] == []


def test_every_command_line_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()  # which rocprofv3 would have made
    parsed = set()
    for each in BLOCKS:
        for name, *arguments in manual.calls(each.text) if each.language in ("sh", "console") else ():
            try:
                cli.load_command(name).make_context(name, list(arguments))
            except (AttributeError, click.UsageError) as error:
                pytest.fail(f"{each.page}.md: {name} {arguments}: {error}")
            parsed.add(name)
    assert parsed >= set(cli.COMMANDS) - {"start", "stop"}  # those two are in the linked scripts


def test_the_sample_files_load(tmp_path):
    for each in BLOCKS:
        if each.language == "ini":
            (tmp_path / "file").write_text(each.text)
            assert isinstance(
                load_settings(str(tmp_path / "file"), {"USER": "me"}, warn=pytest.fail), Settings
            )
        elif each.language in ("json", "yaml"):
            assert (json.loads if each.language == "json" else yaml.safe_load)(each.text)


def write_program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def prepare(tool):
    """The programs that the examples name. Returns the environment with two GPUs and a rocprofv3."""
    gpus = [Gpu(utilization=constant(80), temperature=constant(99)), Gpu(utilization=constant(0))]
    environ = simulate_amd(tool.folder / "rocm", gpus) | rocprofv3.install(tool)
    for name in ("my_app", "solver"):
        write_program(tool.folder / name, f"sleep 1; exec {environ['APP']} 1")
    return environ


@pytest.fixture(scope="module")
def recorded(program_folder):
    """Jobs 1235 and 1234, which run the examples that belong inside a job. PBS's variable gives them their ids."""
    with open_folder() as folder:
        tool = Tool(program_folder, folder)
        environ = prepare(tool)
        write_program(folder / "profiler/bin/srun", 'exec "$@"')
        environ["PATH"] = f"{folder}/profiler/bin:{tool.environ['PATH']}"
        (folder / "train.py").write_text(
            "train_one_epoch = lambda: 0.5\n" + block("phases", "import omnistat_lite")
        )
        (port,) = free_ports(1)
        scripts = {
            "1235": block("phases", "annotate solve"),
            "1234": block("phases", "annotate solve")
            + block("phases", "curl").replace("8001", str(port))
            + "python3 train.py\n"
            + block("kernels", "trace --import"),
        }
        settings = {"1235": "", "1234": tool.configure(f"[omnistat.collectors]\nport = {port}\n")}
        for job, script in scripts.items():
            more = {"PBS_JOBID": f"{job}.{folder.name}", "OMNISTAT_CONFIG": settings[job]}
            tool("run", "--no-report", "--interval", "0.2", "bash", "-ec", script, env=environ | more)
        yield tool
        tool.kill_processes()


def test_what_the_recorded_examples_marked(recorded):
    summary = recorded.report("--job", "1234")
    assert sorted(phase["name"] for phase in summary["phases"]) == ["epoch"] * 10 + ["solve", "train"]
    merits = {each["name"]: each["last"] for each in summary["figures_of_merit"]}
    assert merits == {"cells_per_second": 4.1e9, "gflops": 511.3, "loss": 0.5}
    assert [(each["name"], each["count"]) for each in summary["kernels"]] == [("gemm", 3)]


@pytest.mark.parametrize(
    "example", [pytest.param(key, marks=[full] * (key in SLOW)) for key in ON_A_RECORDING], ids=" ".join
)
def test_an_example_on_the_recorded_jobs(example, recorded, tool):
    shutil.copytree(recorded.data, tool.data)
    printed, *files = ON_A_RECORDING[example]
    done = tool.shell("set -eo pipefail\n" + block(*example))
    for packed in tool.folder.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    shown = done.stdout + "".join(path.read_text() for path in tool.folder.glob("*.csv"))
    assert re.search(printed, shown), shown
    assert "warning" not in done.stderr
    for pattern in files:
        assert min(path.stat().st_size for path in tool.folder.glob(pattern)) > 40


@full
@pytest.mark.root
@pytest.mark.parametrize("example", UNDER_SLURM, ids=" ".join)
def test_an_example_under_slurm(example, slurm, tool):
    environ = prepare(tool) | {"OMNISTAT_DIR": str(tool.program.parent)}
    text = block(*example)
    job = slurm.run(text if "#SBATCH" in text else f"set -e\n{text}", "--gpus-per-node=2", environ)
    assert UNDER_SLURM[example] in tool("report", "--data", next(tool.folder.rglob("job.json")).parent).stdout
    assert "ran at" in slurm.output(job)
    assert re.findall("omnistat-lite: warning: (?!counters serialise).*", slurm.output(job)) == []
    assert list(tool.folder.rglob("*.pdf"))


def on_a_free_port(page, words):
    """The arguments of the example's omnistat-lite, and the example, with its port swapped for a free one."""
    text = block(page, words)
    text = text.replace(re.search(r"port (\d+)", text)[1], str(free_ports(1)[0]))
    return next(manual.calls(text)), text


def test_serve(recorded):
    assert_serves("queries", recorded)


@full
def test_serve_for_the_dashboards(recorded):
    assert_serves("deploy", recorded)


def assert_serves(page, recorded):
    arguments, _ = on_a_free_port(page, "serve --port")
    with recorded.popen(*arguments) as server, requests.Session() as web:
        try:
            web.trust_env = False
            url = server.stdout.readline().strip()
            assert url.endswith(f":{arguments[-1]}")
            answer = web.get(f"{url}/api/v1/query?query=max(rocm_utilization_percentage)", timeout=30).json()
            assert answer["data"]["result"][0]["value"][1] == "80"
        finally:
            server.terminate()


@full
def test_push(recorded, tool):
    shutil.copytree(recorded.data, tool.data)
    user = json.loads((tool.data / "1234/job.json").read_text())["user"]
    with Central(tool.folder) as central:
        urls = f"external_write_url = {central.write_url}\nexternal_read_url = {central.read_url}"
        config = tool.configure(f"[omnistat.usermode]\n{urls}\n")
        tool.shell(block("central", "push --job"), env={"OMNISTAT_CONFIG": config})
        assert central.samples("1234", user)
        assert not central.samples("1235", user)


@full
def test_the_collector_with_amds_file(tool):
    (tool.folder / "config.json").write_text("{}")
    (arguments,) = manual.calls(block("exporter", "collector --config").replace("/etc/metrics/", ""))
    with exporting(tool, *arguments[1:], env=prepare(tool)) as scraper:
        assert sorted(each.value for each in scraper.samples("gpu_gfx_activity")) == [0, 80]


@full
def test_the_rdc_dialogue(tool):
    arguments, text = on_a_free_port("gpu-apis", "--rdc-port")
    _, register, registered, ask, answer = (line.removeprefix("$ ") for line in text.splitlines())
    with exporting(tool, *arguments[1:], env=prepare(tool)):
        assert json.loads(tool.shell(register).stdout) == json.loads(registered)
        given = json.loads(tool.shell(ask).stdout)
    assert [set(gpu) for gpu in given] == [set(gpu) for gpu in json.loads(answer)]
    assert given[0]["RDC_FI_GPU_TEMP"] == 99


@pytest.fixture
def newcomer(tool):
    """Runs a script in a clone, for a user with an empty home and no omnistat-lite on PATH."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "omnistat-data")
    shutil.copytree(CHECKOUT, tool.folder / "clone", ignore=ignored)
    (tool.folder / ".cache/omnistat-lite").mkdir(parents=True)
    shutil.copy(tool.program.with_name("victoria-metrics"), tool.folder / ".cache/omnistat-lite")
    # pip keeps its settings and its cache.
    pip = {
        "PIP_CACHE_DIR": os.path.expanduser("~/.cache/pip"),
        "XDG_CONFIG_HOME": os.path.expanduser("~/.config"),
    }
    ours = {"HOME": str(tool.folder), "XDG_CACHE_HOME": "", "PATH": tool.environ["PATH"].partition(":")[2]}
    return lambda script: tool.shell(f"set -e; cd clone\n{script}", env=pip | os.environ | ours, timeout=800)


@full
@pytest.mark.timeout(900)
def test_the_quickstart(newcomer, tool):
    done = newcomer(block("README", "scripts/quickstart").splitlines()[0])
    (pdf,) = tool.folder.glob("clone/omnistat-data/*/report.pdf")
    assert f"{pdf.parent.name}/report.pdf" in done.stderr


@full
@pytest.mark.timeout(900)
def test_the_readmes_installation(newcomer, tool):
    done = newcomer(block("README", "python3 -m venv") + "type -P omnistat-lite")
    assert done.stdout.endswith(f"{tool.folder}/omnistat-lite/bin/omnistat-lite\n")


@full
def test_the_three_recipes_in_a_copy_of_the_package(tool):
    packages = use_a_copy(tool)
    for words in ("class Pressure", "class Spool"):
        text = block("architecture", words)
        (packages / text.split()[1]).write_text(text)
    spans = manual.spans(CHECKOUT / "docs/architecture.md")
    with (packages / "omnistat_lite/metrics.py").open("a") as file:
        print(next(span for span in spans if span.startswith("IO_WAIT =")), file=file)
    rules, settings = "omnistat_lite/findings/rules/throttling.py", "omnistat_lite/config/settings.py"
    assert {rules, settings} <= set(spans)
    with (packages / rules).open("a") as file:
        file.write(block("architecture", "class HotGpu"))
    threshold = next(span for span in spans if span.startswith("hot_celsius: float"))
    (packages / settings).write_text(
        (packages / settings).read_text().replace("    gap_percent:", f"    {threshold}\n    gap_percent:")
    )
    for path, listing, imported, entry in [
        (
            "collector/core.py",
            "SOURCES",
            "from omnistat_lite.sources import pressure",
            '("pressure", pressure.discover)',
        ),
        ("rms/__init__.py", "SCHEDULERS", "", '"spool"'),
    ]:
        assert {f"omnistat_lite/{path}", listing, entry} <= set(spans)
        module = packages / "omnistat_lite" / path
        edit = rf"{imported}\n\1{entry}, "
        module.write_text(re.sub(rf"^({listing}\b[^=]*= [(\[])", edit, module.read_text(), flags=re.M))

    environ = prepare(tool) | {"SPOOL_JOB_ID": "7", "SPOOL_CORES": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    tool("run", "--no-report", "--interval", "0.1", "./my_app", env=environ)
    summary = tool.report()
    assert (summary["job"]["id"], summary["job"]["scheduler"]) == ("7", "spool")
    assert summary["nodes"][0]["cpu_cores_allocated"] == 2
    (hot,) = (each for each in summary["findings"] if each["rule"] == "hot-gpu")
    assert hot["message"].endswith("GPU 0 reached 99 °C.")
    assert bool(tool.query("omnistat_host_io_wait_seconds_total")) == os.path.exists("/proc/pressure/io")
