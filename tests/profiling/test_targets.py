"""Which sleep of a process is a wait for its child."""

from types import SimpleNamespace

import pytest

from omnistat_lite.process import read_stat
from omnistat_lite.profiling import targets


@pytest.mark.parametrize(
    ("channel", "expected"),
    [("do_wait", True), ("sigsuspend", True), ("futex_wait_queue", False), ("futex_do_wait", False)],
)
def test_a_wait_for_a_lock_is_none_for_a_child_whatever_the_kernel_calls_it(monkeypatch, channel, expected):
    monkeypatch.setattr(targets, "read_small", lambda _: channel.encode())
    process = SimpleNamespace(stat=read_stat(1), stat_line=b"asleep")
    assert targets.Target(process, worker=False, since=0).waits_for_child() == expected
