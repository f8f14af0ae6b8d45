"""What a scan makes of real programs that live faintly, and of ones that hang."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.tool import SUPPORT
from support.trickle import trickling_port
from support.waiting import wait_for

from omnistat_lite.life.heartbeats import Count, Heartbeats
from omnistat_lite.life.scan import Stretch
from omnistat_lite.life.sockets import opened_as, tcp_traffic
from omnistat_lite.life.waiters import is_awaited
from omnistat_lite.life.watch import Watch
from omnistat_lite.profiling.joins import Join
from omnistat_lite.profiling.threads import cpu_seconds_of, read_threads

pytestmark = pytest.mark.heavy
full = pytest.mark.full


@contextlib.contextmanager
def resting(folder, mode, works=0.0, python=sys.executable, **streams):
    """A program that has been watched while it worked for so much CPU time, and has then ceased to."""
    with trickling_port() as port:
        command = [python, "-S", SUPPORT / "lives.py", mode, str(port)]
        with subprocess.Popen(command, cwd=folder, **streams) as program:
            try:
                watch = Watch([program.pid])
                for part in (1, 2, 3):
                    wait_for(lambda part=part: cpu_seconds_of(program.pid) >= works * part / 3, "its work")
                    watch.scan([program.pid], {})
                (folder / "rest").touch()
                wait_for((folder / "resting").exists, "its rest")
                time.sleep(0.2)
                watch.scan([program.pid], {})
                yield program, watch
            finally:
                program.kill()


def signs_in(watch, *pids, output="", seconds=0.6):
    time.sleep(seconds)
    return set(watch.scan(pids, {}, output).signs({})) - {"doubtful"}  # other tests make connections


@pytest.mark.parametrize(
    ("mode", "sign"),
    [
        ("computing-thread", "cpu"),
        ("slow-download", "bytes"),
        ("slow-writer", "bytes"),
        ("brief-children", "process"),
        ("stopped", "stopped"),
        pytest.param("brief-threads", "cpu", marks=full),
        pytest.param("datagrams", "bytes", marks=full),
        pytest.param("local-messages", "bytes", marks=full),
        pytest.param("mapped-file", "bytes", marks=full),
    ],
)
def test_a_faint_life_is_seen(tmp_path, mode, sign):
    with resting(tmp_path, mode) as (program, watch):
        assert sign in signs_in(watch, program.pid)


@pytest.mark.parametrize(
    "mode",
    [
        "heartbeat-in-log",
        pytest.param("heartbeat-by-tcp", marks=full),
        pytest.param("poll-loop", marks=full),
        pytest.param("hang", marks=full),
    ],
)
def test_a_hung_program_shows_no_life_for_all_its_heartbeat(tmp_path, mode):
    with resting(tmp_path, mode, works=0.9) as (program, watch):
        assert [signs_in(watch, program.pid) for _ in range(2)] == [set(), set()]
    assert (tmp_path / "log").stat().st_size > 60 or mode != "heartbeat-in-log"


@full
@pytest.mark.parametrize(
    "mode", ["new-writing-thread", "download-all-along", "faster-than-heartbeat", "tcp-beside-its-worker"]
)
def test_slow_progress_is_not_taken_for_a_heartbeat(tmp_path, mode):
    with resting(tmp_path, mode, works=0.9) as (program, watch):
        assert all("bytes" in signs_in(watch, program.pid) for _ in range(2))


@pytest.mark.parametrize(
    ("waits", "age", "sign"), [(True, 0, "bytes"), (False, 1, "doubtful"), (None, 0, "doubtful")]
)
def test_a_writer_is_no_heartbeat_if_the_worker_may_be_waiting_for_it(tmp_path, waits, age, sign):
    with resting(tmp_path, "joined-writer", works=0.9) as (program, watch):
        slices = watch.last.threads[program.pid].slices - age
        time.sleep(0.6)
        joins = {} if waits is None else {program.pid: Join(slices, waits)}
        assert sign in set(watch.scan([program.pid], {}).signs(joins))


def test_a_child_that_the_worker_waits_for_is_no_heartbeat(tmp_path):
    with resting(tmp_path, "awaited-child") as (program, _):
        (child,) = map(int, Path(f"/proc/{program.pid}/task/{program.pid}/children").read_text().split())
        processes = {pid: read_threads(pid, None) for pid in (program.pid, child)}
        assert is_awaited(child, processes, lambda tid: tid == program.pid, {}) is True
        assert is_awaited(child, processes, lambda tid: False, {}) is False  # only a shell waits for it
        assert is_awaited(child, processes, lambda tid: True, {}) is False  # it worked too, and may hang


def test_the_output_that_srun_receives_is_no_download(tmp_path):
    (tmp_path / "srun").symlink_to(os.path.realpath(sys.executable))
    with resting(tmp_path, "download-all-along", works=0.6, python=tmp_path / "srun") as (program, watch):
        assert signs_in(watch, program.pid) == set()


def test_a_main_thread_that_talks_beside_its_resting_pool_is_no_heartbeat(tmp_path):
    with resting(tmp_path, "event-loop-by-tcp", works=0.6) as (program, watch):
        time.sleep(0.6)
        before = watch.last
        watch.scan([program.pid], {})
        # Its start-up weighs on a young main thread, so the counts are those of an hour-old one.
        counts = {key: each._replace(faint=1e9) for key, each in before.counts.items()}
        (pool,) = before.threads.keys() - {program.pid}
        counts["cpu", pool] = before.counts["cpu", pool]._replace(faint=0)
        stretch = Stretch(before, watch.last, Heartbeats(counts, before.time), lambda _: set(), {}, "")
        assert "bytes" in set(stretch.signs({}))


def test_our_own_warning_is_no_life_on_its_way_through_tee(tmp_path):
    with subprocess.Popen(["tee", tmp_path / "out"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as tee:

        def signs_after_a_line(output):
            before = (tmp_path / "out").stat().st_size
            os.write(tee.stdin.fileno(), b"a warning\n")
            wait_for(lambda: (tmp_path / "out").stat().st_size > before, "tee")
            return signs_in(watch, tee.pid, output=output)

        wait_for((tmp_path / "out").exists, "tee")
        watch = Watch([tee.pid])
        assert signs_after_a_line("") == {"bytes"}
        assert signs_after_a_line(opened_as(os.getpid(), tee.stdin.fileno())) == set()


def test_a_sockets_bytes_are_those_that_its_program_got():
    with trickling_port() as port, socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(bytes(500))
        got = len(line.recv(2, socket.MSG_WAITALL))
        received, sent = tcp_traffic()[os.fstat(line.fileno()).st_ino]
        waiting = len(line.recv(1000, socket.MSG_PEEK))
    assert got <= received <= got + waiting
    assert sent == 501  # the handshake counts as one


def test_a_heartbeat_may_keep_its_pace_but_not_exceed_it():
    beats = Heartbeats({"log": Count(6000, since=0, faint=500), "data": Count(6e6, 0, 500)}, read_at=600)
    assert all(beats.explains("log", 600, now) for now in range(660, 6000, 60))
    assert not all(beats.explains("log", 1800, now) for now in range(6000, 6600, 60))
    assert not beats.explains("data", 1, 660)
    assert not beats.explains("new", 1, 660)
