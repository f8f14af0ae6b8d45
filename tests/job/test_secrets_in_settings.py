"""What job.json keeps of the commands among the settings."""

import json

import pytest

from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder


@pytest.mark.parametrize(
    ("command", "kept"), [("/bin/sh secret", "/bin/sh"), ("TOKEN=secret sh", None), ("'sh -c secret'", None)]
)
def test_only_a_real_programs_name_is_kept(tmp_path, command, kept):
    folder = JobFolder(tmp_path)
    folder.save(Job("1", "ada", "local", {"n": Allocation()}), Settings(script=command, on_finding=command))
    assert "secret" not in folder.facts.read_text()
    assert json.loads(folder.facts.read_text())["settings"]["script"] == kept
