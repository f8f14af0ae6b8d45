"""What a report calls a job, what it says is left out, and how its shares add up."""

from support.in_memory import text_of
from support.summaries import GIB, made_up_summary

from omnistat_lite.analysis.summary import ProcessUsage


def test_what_one_table_lacks_is_not_called_unmeasured_where_the_report_shows_it():
    summary = made_up_summary(1, 1)
    summary.processes = [ProcessUsage("node1", 7, "solver", 10, None, GIB)]
    text = text_of(summary)
    assert "GPU busy, mean 80%" in text
    assert text.endswith(
        'Not measured: Memory peak in "Heaviest processes", GPU busy mean in "Heaviest processes".'
    )
