"""Which release a job's folder says that it was recorded by."""

import json
import shutil

import pytest
from support.tool import CHECKOUT

from omnistat_lite.job.folder import JobFolder


@pytest.mark.parametrize("also", [{}, {"version": "0.0.7"}], ids=["today", "released"])
def test_a_folder_keeps_its_release_when_another_amends_it(tmp_path, also):
    folder = JobFolder(shutil.copytree(CHECKOUT / "tests/samples/format-1/4711", tmp_path / "4711"))
    record = {**json.loads(folder.facts.read_text()), "versions": {"omnistat-lite": "0.0.7"}, **also}
    folder.facts.write_text(json.dumps(record))
    folder.amend(folder.load_saved())
    assert folder.load_saved().version == "0.0.7"
    assert ("version" in json.loads(folder.facts.read_text())) == bool(also)
