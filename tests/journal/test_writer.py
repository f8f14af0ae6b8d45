"""The journal's writer, on a file system that tells of a refusal only later."""

import errno
import os
import threading

import pytest
from support.waiting import wait_for

from omnistat_lite.journal import writer
from omnistat_lite.journal.block import Block
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.journal.writer import JournalWriter

BLOCKS = [Block(1, stamp, bytes(1000)) for stamp in range(1, 11)]


class LateSegment:
    """It drops the blocks in `refused`, and says so once, at the next call of `tells_at`."""

    path = "segment"

    def __init__(self, refused=(), tells_at="confirm"):
        self.stored, self.confirmations, self.answers = [], 0, threading.Event()
        self._refused, self._tells_at, self._owed = refused, tells_at, False
        self.answers.set()

    def _tell(self, call):
        if self._owed and call == self._tells_at:
            self._owed = False
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    def append(self, block):
        self._tell("append")
        if block in self._refused:
            self._owed = True
        else:
            self.stored.append(block)

    def confirm(self):
        self.confirmations += 1
        self.answers.wait()
        self._tell("confirm")

    def close(self):
        self._tell("close")


@pytest.fixture(autouse=True)
def patience_for_a_busy_machine(monkeypatch):
    monkeypatch.setattr(writer, "STALL_SECONDS", 60)
    monkeypatch.setattr(JournalWriter.tend, "__defaults__", (60,))


def written(segment):
    forwarded = []
    journal = JournalWriter(segment, forwarded.append)
    for block in BLOCKS:
        journal.put(block)
    return journal, forwarded


@pytest.mark.parametrize("tells_at", ["append", "confirm", "close"])
def test_a_block_that_is_refused_late_goes_the_other_way(tells_at):
    journal, forwarded = written(segment := LateSegment(BLOCKS[3:5], tells_at))
    journal.close()
    assert {*segment.stored, *forwarded} == set(BLOCKS)
    assert len(forwarded) == len(set(forwarded))


def test_a_sound_file_system_is_asked_once_and_nothing_is_forwarded():
    journal, forwarded = written(segment := LateSegment())
    journal.close()
    assert (segment.stored, segment.confirmations, forwarded) == (BLOCKS, 1, [])


@pytest.mark.parametrize(
    ("limit", "value"), [("FIRST_CONFIRM_SECONDS", 0.05), ("MAX_UNCONFIRMED_BYTES", 3000)]
)
def test_blocks_are_kept_only_within_a_time_and_a_size(monkeypatch, limit, value):
    monkeypatch.setattr(writer, limit, value)
    journal, forwarded = written(LateSegment(BLOCKS[:1]))
    wait_for(lambda: BLOCKS[0] in forwarded, "the refused block")
    journal.close()


def test_what_a_hung_file_system_has_not_confirmed_goes_the_other_way():
    journal, forwarded = written(segment := LateSegment())
    segment.answers.clear()
    journal.confirm(0.05)
    assert set(forwarded) == set(BLOCKS)
    segment.answers.set()
    journal.close()


def test_blocks_that_are_missing_from_the_file_go_the_other_way_though_no_call_failed(tmp_path):
    segment, forwarded = SegmentWriter(tmp_path, "node", 1), []
    journal = JournalWriter(segment, forwarded.append)
    journal.put(BLOCKS[0])
    journal.confirm(30)
    journal.put(BLOCKS[1])
    wait_for(lambda: segment.path.stat().st_size == 2000, "the second block")
    os.truncate(segment.path, 1000)
    journal.confirm(30)
    assert forwarded == [BLOCKS[1]]
    journal.put(BLOCKS[2])  # which goes both ways, since the folder has yet to confirm anything again
    journal.confirm(30)
    journal.put(BLOCKS[3])
    journal.confirm(30)
    journal.close()
    assert forwarded == BLOCKS[1:3]
