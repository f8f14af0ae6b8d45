"""Real processes do one step between two looks, so the truth is what the step did."""

import contextlib
import os
import resource
import subprocess
import sys
from collections import Counter

import pytest

from omnistat_lite.file_io import descriptors, watch
from omnistat_lite.file_io.watch import NodeFiles, ProcessFiles
from omnistat_lite.journal.file_use import UNNAMED, FileUse
from omnistat_lite.process import read_stat, uptime
from omnistat_lite.sources.usage.table import Process, Role

MB = 1_000_000
# It waits in select, since a wait in read would be a sighting of its pipe.
SERVER = """
import os, select, subprocess
block = bytes(1_000_000)
while select.select([0], [], []) and (line := os.read(0, 4096)):
    exec(line)
    os.write(1, b".")
"""


class Program:
    def __init__(self, child, node):
        self._child, self._node = child, node
        self.files = ProcessFiles(Process(read_stat(child.pid), Role.JOB), node)

    def do(self, step, times=1, look=True):
        for n in range(times):
            os.write(self._child.stdin.fileno(), f"n = {n}\n{step}".encode())
            assert os.read(self._child.stdout.fileno(), 1) == b"."
            if look:
                self.files.look(1)

    def uses(self):
        self.files.finish()
        uses = {}
        for name, use in self._node.uses.items():
            path = os.path.basename(self._node.patterns.fold(name.path))
            uses[path] = uses.get(path, FileUse()).plus(use)
        return uses

    def megabytes(self):
        pairs = {
            path: (round(use.read_bytes / MB), round(use.written_bytes / MB))
            for path, use in self.uses().items()
        }
        return {path: pair for path, pair in pairs.items() if any(pair)}


@pytest.fixture
def start(tmp_path):
    (tmp_path / "in").write_bytes(bytes(30 * MB))
    with contextlib.ExitStack() as stack:

        def start(node=None, **options):
            node = node or NodeFiles(stores_paths=True)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            child = subprocess.Popen([sys.executable, "-Sc", SERVER], cwd=tmp_path, **pipes, **options)
            program = Program(stack.enter_context(child), node)
            program.do("pass")
            return program

        yield start


@pytest.mark.parametrize("modes", [("rb", "wb"), ("r+b", "w+b"), ("rb", "ab")])
def test_files_that_stay_open_get_their_bytes_and_a_device_gets_none(start, modes):
    program = start()
    program.do(
        f"a, b, null = open('in', {modes[0]!r}, 0), open('out', {modes[1]!r}, 0), open('/dev/null', 'wb', 0)"
    )
    program.do("a.read(3_000_000); b.write(block); null.write(block * 5)", times=10)
    assert program.megabytes() == {"in": (30, 0), "out": (0, 10)}
    assert not any(use.estimated_bytes > 1000 for use in program.uses().values())


def test_an_idle_file_does_not_get_the_bytes_of_brief_opens_or_of_children(start):
    program = start()
    program.do("idle, log = open('in', 'rb'), open('log', 'wb', 0); idle.read(1)")
    program.do(
        "log.write(b'.'); open(f'part{n}', 'wb').write(block); open(f'part{n}', 'rb').read()", times=10
    )
    program.do("log.seek(9 - n); subprocess.run('head -c 5M in >copy', shell=True)", times=5)
    assert program.megabytes() == {}


def test_small_files_are_estimated_as_one_pattern_and_a_second_epoch_is_seen(start, tmp_path):
    for n in range(40):
        (tmp_path / f"image{n}.jpg").write_bytes(bytes(MB // 10))
    program = start()
    epoch = "for k in range(10): open(f'image{k}.jpg', 'rb').read()\nf = open(f'image{n}.jpg', 'rb')"
    program.do(epoch, times=40)
    assert program.megabytes() == {"image*.jpg": (pytest.approx(40, abs=4), 0)}
    assert program.uses()["image*.jpg"].rereads == 0
    program.do(epoch, times=10)
    assert program.uses()["image*.jpg"].rereads == 10


def test_pwrite_and_rewinding_are_estimates(start):
    program = start()
    program.do("a, b = open('a', 'wb', 0), open('b', 'wb', 0)")
    program.do("os.pwrite(a.fileno(), block, 0); os.utime('a', (n, n))", times=10)
    program.do("b.seek(0); b.write(block * 2); b.seek(99 - n)", times=10)
    assert program.megabytes() == {"a": (0, 10), "b": (0, pytest.approx(20, abs=2))}
    assert program.uses()["a"].estimated_bytes >= 10 * MB


def test_a_file_that_processes_inherit_counts_once(start, tmp_path):
    with open(tmp_path / "log", "wb") as log:
        node = NodeFiles(stores_paths=True)
        writer, other = start(node, stderr=log), start(node, stderr=log)
    for _ in range(5):
        writer.do("os.write(2, block)")
        other.do("open('/dev/null', 'wb').write(block)")
    assert writer.megabytes() == {"log": (0, 5)}


def test_a_folder_is_no_file(start, tmp_path):
    program = start()
    program.do("a = open('in', 'rb', 0); a.read(1)")
    program.do(
        "d = os.open('.', os.O_RDONLY); next(os.scandir(d)); open('in', 'rb').read(1_000_000)", times=5
    )
    assert program.megabytes() == {}


def test_without_paths_only_the_file_system_is_kept(start):
    program = start(NodeFiles(stores_paths=False))
    program.do("a = open('in', 'rb'); a.read()")
    assert program.megabytes() == {UNNAMED: (30, 0)}


def test_a_look_at_very_many_files_reads_only_a_few_and_finds_the_busy_one(start, monkeypatch):
    count = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100, 3000)
    program, reads, real = start(), Counter(), descriptors.path_of
    monkeypatch.setattr(descriptors, "path_of", lambda *where: reads.update([where]) or real(*where))
    program.do(
        f"import resource as r; r.setrlimit(7, ({count + 99},) * 2); kept = [os.open('in', 0) for _ in range({count})]"
    )
    program.do("out = open('out', 'wb', 0)")
    for _ in range(200):
        reads.clear()
        program.do("out.write(bytes(100_000))")
        assert len(reads) < 100
    assert 10 <= program.megabytes()["out"][1] <= 20


def taken(node, *edge_at):
    sizes = {name.path: round(use.written_bytes / MB) for name, use in node.take(*edge_at).items()}
    return {os.path.basename(path): size for path, size in sizes.items() if size}


def test_a_file_that_was_opened_just_after_the_end_of_a_phase_is_kept_for_the_next(start):
    program = start(node := NodeFiles(stores_paths=True))
    program.do("early = open('early', 'wb', 0); early.write(block)")
    assert taken(node) == {"early": 1}
    program.do("early.write(block)", look=False)
    edge_at = uptime()
    program.do("late = open('late', 'wb', 0); late.write(5 * block)")
    assert taken(node, edge_at) == {"early": 1}
    program.do("later = open('later', 'wb', 0); later.write(block)")
    assert taken(node, edge_at) == {"late": 5, "later": 1}


def test_a_file_that_is_too_large_to_have_come_after_a_phase_stays_in_it(start, monkeypatch):
    program = start(node := NodeFiles(stores_paths=True))
    program.do("large = open('large', 'wb', 0); large.write(30 * block)", look=False)
    edge_at = uptime()
    monkeypatch.setattr(watch, "uptime", lambda: edge_at + 0.001)
    program.do("small = open('small', 'wb', 0); small.write(block)")
    assert taken(node, edge_at) == {"large": 30}
    assert taken(node) == {"small": 1}
