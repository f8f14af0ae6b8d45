"""The text that a scrape gets."""

import tracemalloc

from prometheus_client.parser import text_string_to_metric_families

from omnistat_lite.collector.app import Backlog
from omnistat_lite.journal.block import Packer, Table


def backlog_of(rows, width):
    series = tuple(f'load{{name="{"n" * 100}",card="{card}"}}' for card in range(width))
    table = Table(series, list(range(1000, 1000 + rows)), list(range(rows * width)))
    backlog = Backlog("")
    backlog.add(Packer(1).pack({"instance": "node1"}, [table]))
    return backlog


def test_a_large_block_is_never_held_as_one_text():
    backlog = backlog_of(rows=200, width=200)
    tracemalloc.start()
    try:
        size = sum(map(len, backlog.drain()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 2


def test_its_pieces_hold_every_value_once_and_then_the_receipt():
    pieces = list(backlog_of(rows=50, width=40).drain())
    families = [family for piece in pieces for family in text_string_to_metric_families(piece)]
    assert len(pieces) > 1
    assert [sample.value for family in families for sample in family.samples] == [*range(2000), 2000]


def test_a_scrape_that_is_cut_short_has_whole_lines_and_no_receipt():
    text = "".join(backlog_of(rows=400, width=200).drain())
    assert text.endswith("\n") and "omnistat_journal_block_samples" not in text
