import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

ON_REQUEST = ("full", "gpu", "flux")


def pytest_addoption(parser):
    for name in ON_REQUEST:
        parser.addoption(f"--{name}", action="store_true", help=f"also run the tests marked '{name}'")


def pytest_collection_modifyitems(config, items):
    unasked = [name for name in ON_REQUEST if not config.getoption(name)]
    left_out = [item for item in items if any(item.get_closest_marker(name) for name in unasked)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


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
