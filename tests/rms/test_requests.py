"""Each scheduler's words for the next request."""

from dataclasses import replace

import pytest

from omnistat_lite import rms
from omnistat_lite.rms.request import Request

HAD = Request(nodes=2, gpus=4, cores=32, memory=128, minutes=600)


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ({"cores": 8}, "-l select=2:ncpus=8:ngpus=4:mem=128gb"),
        ({"gpus": 1}, "-l select=2:ncpus=32:ngpus=1:mem=128gb"),
        ({"memory": 4.2}, "-l select=2:ncpus=32:ngpus=4:mem=5gb"),
        ({"nodes": 1}, "-l select=1:ncpus=32:ngpus=4:mem=128gb"),
        ({"minutes": 90}, "-l walltime=01:30:00"),
    ],
)
def test_a_pbs_request_keeps_what_does_not_change(change, flag):
    pbs, request = rms.recorded_as("pbs"), HAD.changing(change)
    assert pbs.request_words(request).endswith(f" ({flag})")
    assert pbs.script_lines(request) == [f"#PBS {flag}"]


@pytest.mark.parametrize(
    ("used", "flag"),
    [
        ({"gres": "gpu:a100:4,nvme:1"}, "--gres=gpu:a100:2,nvme:1"),
        ({"gres": "gpu"}, "--gres=gpu:2"),
        ({"gpus-per-node": "2080ti:4"}, "--gpus-per-node=2080ti:2"),
        ({"gres": "gpu:4\nrm -rf ~"}, "--gpus-per-node=2"),
    ],
)
def test_slurm_keeps_the_model_and_other_resources_but_no_strangers_words(used, flag):
    request = replace(HAD, flags_used=used).changing({"gpus": 2})
    assert rms.recorded_as("slurm").flags(request) == [flag]


def test_pbs_gets_no_whole_select_where_the_old_one_is_not_known():
    pbs, request = rms.recorded_as("pbs"), Request(nodes=2).changing({"gpus": 1})
    assert pbs.request_words(request) == "1 GPU a node (-l select=2:ngpus=1, keeping its other terms)"
    assert pbs.script_lines(request) == []


def test_a_scheduler_of_a_later_release_gets_plain_words():
    scheduler, request = rms.recorded_as("spool"), HAD.changing({"cores": 1})
    assert (scheduler.request_words(request), scheduler.script_lines(request)) == ("1 core a node", [])
