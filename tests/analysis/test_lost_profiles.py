"""Damage to the files of stacks and kernels: what is reported as lost, and what is not."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from omnistat_lite.analysis.summarize import summarize
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.journal.block import Block, Packer
from omnistat_lite.journal.kernel_totals import Tally
from omnistat_lite.journal.profile import COMPUTE, NATIVE, Frame, KernelPacker, ProfileReader, Row, Stack, Who
from omnistat_lite.journal.segment import SegmentWriter, read_segment
from omnistat_lite.profiling.kernel_rows import KernelSums
from omnistat_lite.profiling.store import ProfileStore
from omnistat_lite.report.sections import time_use
from omnistat_lite.store.journal_reader import opened_journals

START = 1_700_000_000_000
ENDED = {"end_ms": START + 50_000, "state": "finished"}
JOB = Job(
    "7", "ada", "slurm", {"a": Allocation(), "b": Allocation()}, launched_ms=START, start_ms=START, **ENDED
)
KINDS = ["stacks", "kernels"]


@pytest.fixture
def folder(tmp_path):
    """Each node has written a block of stacks and one of kernels every 10 s, for 50 s."""
    folder = JobFolder(tmp_path / "7")
    folder.create()
    supervisor = SegmentWriter(folder.journal, "supervisor", 1)
    for number, node in enumerate(JOB.nodes, 2):
        labels, clock = {"instance": node, "jobid": "7"}, SimpleNamespace(now_ms=lambda: START)
        store = ProfileStore(folder, labels, clock, 1.5, supervisor.append)
        sums, kernels = KernelSums("t", Tally("t", 1000, START)), KernelPacker(labels)
        rows, totals = SegmentWriter(folder.profiles, node, kernels.writer), Packer(number)
        for now_ms in range(START + 10_000, START + 50_001, 10_000):
            clock.now_ms = lambda at=now_ms: at
            store.add([Row(now_ms - 1, Who(1, "app"), Stack(NATIVE, (Frame("f"),), COMPUTE), 100, 10**10)])
            store.flush()
            sums.add_dispatch("0", "gemm", (now_ms - 9000) * 10**6, now_ms * 10**6)
            for block in kernels.pack(sums.take_rows()):
                rows.append(block)
        journal = SegmentWriter(folder.journal, node, number)
        for tables in sums.tally.finish(START + 50_000):
            journal.append(totals.pack({**labels, "user": "ada"}, tables))
    return folder


def file_of(folder, kind):
    (path,) = folder.profiles.glob("a.4*" if kind == "stacks" else "a.2*")
    return path, [block.data for block in read_segment(path)]


def report(folder, job=JOB):
    results = []
    with opened_journals([Recording(folder, job)]) as reader:
        summary, _ = summarize(reader, [job], profiles=ProfileReader([folder.path]), on_node=results.append)
    lost = [(each.node, each.source, each.reason) for each in summary.unavailable]
    return summary, lost, results


def spoiled(block):
    return block[:40] + bytes([block[40] ^ 1]) + block[41:]


DAMAGE = {
    "cut": (lambda b: [*b[:2], b[2][:50]], "20 s to 50 s"),
    "cut at an edge": (lambda b: b[:2], "20 s to 50 s"),
    "spoiled in the middle": (lambda b: [b[0], spoiled(b[1]), spoiled(b[2]), *b[3:]], "10 s to 30 s"),
    "gone from the middle": (lambda b: [b[0], *b[2:]], "10 s to 20 s"),
    "first one spoiled": (lambda b: [spoiled(b[0]), *b[1:]], "0 s to 10 s"),
    "empty": (lambda b: [], "0 s to 50 s"),
    "missing": (None, "to 50 s"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", DAMAGE)
def test_a_loss_is_told_with_its_node_and_stretch_and_no_rule_gets_the_rest(folder, kind, name):
    (path, blocks), (damage, stretch) = file_of(folder, kind), DAMAGE[name]
    path.write_bytes(b"".join(damage(blocks))) if damage else path.unlink()
    summary, [(node, source, reason)], results = report(folder)
    assert (node, source) == ("a", kind)
    assert stretch in reason.replace(".0 s", " s")
    assert any(f"Some {kind} of a were lost" in note for note in summary.notes)
    assert [bool(len(each.stacks)) for each in results] == [kind != "stacks"] * 2
    assert [bool(each.traces) for each in results] == [kind != "kernels"] * 2
    assert ("Whole job" in repr(time_use.split(summary))) == (kind != "stacks")
    assert summary.kernels[0].at_least == (kind == "kernels")


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_that_went_another_way_are_not_lost(folder, kind):
    (path, blocks), chance = file_of(folder, kind), random.Random(1)
    for _ in range(10):
        refused = chance.sample(blocks, chance.randint(0, len(blocks)))
        path.write_bytes(b"".join(b[: chance.choice([0, 45, len(b)])] if b in refused else b for b in blocks))
        (folder.journal / "fallback.1.journal").write_bytes(b"".join(refused))
        summary, lost, _ = report(folder)
        assert (lost, summary.time_splits[0].samples, summary.kernels[0].count) == ([], 1000, 10)


def test_a_long_silence_is_no_loss(folder):
    assert report(folder, replace(JOB, end_ms=START + 3_600_000, state="interrupted"))[1] == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_running_jobs_last_block_may_be_half_written(folder, kind):
    path, blocks = file_of(folder, kind)
    path.write_bytes(b"".join(blocks)[:-20])
    assert report(folder, replace(JOB, state="running"))[1] == []


def test_an_older_folder_shows_only_what_its_bytes_prove(folder):
    next(folder.journal.glob("supervisor.*")).unlink()
    path, blocks = file_of(folder, "stacks")
    older = []
    for block in map(Block.verify, blocks):
        labels, tables = block.unpack()
        tables[0].series = ("#names", *tables[0].series[1:])
        older.append(Block.pack(block.writer, block.stamp, labels, tables).data)
    for kept, losses in (
        (older, 0),
        ([older[0], spoiled(older[1]), *older[2:]], 1),
        ([older[0], older[1][:50]], 1),
    ):
        path.write_bytes(b"".join(kept))
        assert len(report(folder)[1]) == losses
