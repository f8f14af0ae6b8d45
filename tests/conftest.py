import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from support import manual
from support.cluster import Cluster, Jobs
from support.examples import RUN_BY
from support.folders import open_folder
from support.tool import CHECKOUT, Tool, reachable_program_folder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

ON_REQUEST = (
    "full",
    "confined",
    "alone",
    "gpu",
    "flux",
    "pbs",
    "soak",
    "hosts",
    "podman",
    "kubernetes",
    "replicas",
)


def pytest_addoption(parser):
    for name in ON_REQUEST:
        parser.addoption(f"--{name}", action="store_true", help=f"also run the tests marked '{name}'")
    parser.addoption("--quick", action="store_true", help="run only the light tests that start no job")
    text = (
        "a .json.gz of PyTorch's profiler to replay through the simulated CUPTI, in place of random kernels"
    )
    parser.addoption("--kernel-profile", action="append", metavar="FILE", help=text)


def is_quick(item):
    part = item.path.relative_to(CHECKOUT / "tests").parts[0]
    starts_jobs = part in ("end_to_end", "project") or "program_folder" in item.fixturenames
    return not starts_jobs and not item.get_closest_marker("heavy")


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(config, items):
    missing = set(RUN_BY.values()) - {item.originalname for item in items}
    if missing and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        raise pytest.UsageError(f"support/examples.py names tests that do not exist: {missing}")
    for item in items:
        if "two_nodes" in item.fixturenames:
            item.add_marker("root")
    unasked = [name for name in ON_REQUEST if not config.getoption(name)]
    left_out = [item for item in items if any(item.get_closest_marker(name) for name in unasked)]
    if config.getoption("quick"):
        left_out += [item for item in items if item not in left_out and not is_quick(item)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    examples = {example for example, test in RUN_BY.items() if test == item.originalname}
    assert examples <= manual.TAKEN, "this test did not take its examples from the manual"
    return result


def pytest_terminal_summary(terminalreporter):
    """What a test prints in a parallel run is lost, so its `result` property is shown here."""
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            if result := dict(report.user_properties).get("result"):
                terminalreporter.write_line(result)


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        if os.environ.get("CI"):
            pytest.fail("this test needs root, and in CI nothing is skipped")
        pytest.skip("left out: needs root, to start a SLURM cluster or to act as a second user")


@pytest.fixture(autouse=True)
def no_surrounding_job(monkeypatch):
    """The tests may themselves run in a job, or for a user who has settings."""
    for name in list(os.environ):
        if name.startswith(("SLURM", "SRUN_", "FLUX_", "PBS_", "OMNISTAT_")) or "_VISIBLE_DEVICES" in name:
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def program_folder():
    with open_folder() as spare:
        yield reachable_program_folder(spare / "venv")


@pytest.fixture
def tool(program_folder):
    with open_folder() as folder:
        shutil.copy(Path(__file__).parent / "support/workload.py", folder)
        tool = Tool(program_folder, folder)
        yield tool
        tool.kill_processes()


@pytest.fixture(scope="session")
def two_nodes(program_folder):
    with open_folder() as folder, Cluster(folder / "c", program_folder=program_folder) as cluster:
        yield cluster


@pytest.fixture
def slurm(two_nodes, tool):
    """Jobs of an unprivileged user, in the tool's folder."""
    yield Jobs(two_nodes, tool)
    two_nodes.cancel_all()
