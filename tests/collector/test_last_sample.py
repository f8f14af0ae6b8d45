"""The collector's last sample, and the event that marks it as the last."""

import pytest

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector
from omnistat_lite.config.settings import Settings
from omnistat_lite.sources.base import Context


@pytest.mark.parametrize("ending", [False, True])
def test_a_signal_that_comes_with_the_order_to_stop_adds_no_later_sample(ending):
    collector = Collector(Context(Settings(enable_amd_smi=False, enable_nvml=False)), 60)
    collector.prepare()

    def stop_and_take_a_signal():
        collector.stop()
        collector.save_now(ending)

    collector.run(stop_and_take_a_signal, lambda: 0)
    collector.close()
    tables = [table for block in collector.recorder.take() for table in block]

    def last_time(metric):
        return max(table.times[-1] for table in tables if table.series[0].startswith(metric.name))

    assert last_time(metrics.COLLECTOR_STOPPED) == last_time(metrics.HEARTBEAT)
    assert last_time(metrics.HOST_MEMORY_TOTAL) == last_time(metrics.HEARTBEAT)
