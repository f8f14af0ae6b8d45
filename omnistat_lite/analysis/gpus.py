"""Each GPU's figures, alike for every vendor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.curves import Curve, total_growth
from omnistat_lite.analysis.energy import energy
from omnistat_lite.analysis.fetch import NodeSamples
from omnistat_lite.analysis.readings import Readings
from omnistat_lite.analysis.summary import GpuUsage, NarrowLink
from omnistat_lite.analysis.timeline import TimelineBuilder
from omnistat_lite.analysis.window import Window
from omnistat_lite.metrics import Metric
from omnistat_lite.store.reader import Series

_ACTIVITIES = {
    "SM_UTIL": "sm",
    "SM_OCCUPANCY": "occupancy",
    "ANY_TENSOR_UTIL": "tensor",
    "FP64_UTIL": "fp64",
    "FP32_UTIL": "fp32",
    "FP16_UTIL": "fp16",
    "DRAM_BW_UTIL": "memory_bandwidth",
}
_MOST_STACKED = 100_000  # values


def gpu_usages(
    samples: NodeSamples,
    window: Window,
    attempts: Sequence[tuple[int, int]],
    plots: TimelineBuilder,
    readings: Readings,
) -> list[GpuUsage]:
    """The usage of each GPU of a node.

    `attempts` are the bounds of each attempt's samples, since each may have had other GPUs.
    """
    vendors = [_Cards(samples, vendor, plots, readings) for vendor in metrics.GPU]
    for cards in vendors:
        cards.find(window, attempts)
    for cards in vendors:
        if cards.usages:
            cards.measure()
    return [usage for cards in vendors for usage in cards.usages.values()]


def claims_every_gpu(samples: NodeSamples) -> bool:
    """Whether GPUs are shown as the job's only because nothing says whose they are."""
    return any(samples.all(names.info, held="unknown") for names in metrics.GPU.values())


class _Cards:
    """One vendor's GPUs on one node. Those that were sampled together are summed up together."""

    def __init__(self, samples: NodeSamples, vendor: str, plots: TimelineBuilder, readings: Readings) -> None:
        self._samples, self._plots, self._readings = samples, plots, readings
        self._vendor, self._names = vendor, metrics.GPU[vendor]
        self.usages: dict[int, GpuUsage] = {}  # by their place among all the node's GPUs
        self._windows: dict[int, Window] = {}

    def find(self, window: Window, attempts: Sequence[tuple[int, int]]) -> None:
        samples, names = self._samples, self._names
        cards = {series.labels["card"] for series in samples.each(names.info)}
        for card in sorted(cards, key=lambda card: (len(card.partition("/")[0]), card)):
            info, place = samples.one(names.info, card=card), self._readings.gpu_count
            assert info
            self._readings.gpu_count += 1
            self._windows[place] = window
            if len(attempts) > 1:
                there = [each for each in attempts if np.ptp(info.times.searchsorted(each))]
                self._windows[place] = window.during(there or attempts)
            self.usages[place] = GpuUsage(
                samples.node,
                card,
                self._vendor,
                model=info.labels.get("type"),
                uuid=info.labels.get("uuid"),
                memory_total_bytes=samples.highest(names.memory_total, card=card),
                power_scope=info.labels.get("power"),
                seconds=self._windows[place].seconds,
                power_cap_watts=samples.highest(names.power_cap, card=card),
                driver_version=info.labels.get("driver_ver"),
                owner_known=info.labels.get("held") != "unknown",
            )

    def measure(self) -> None:
        names, periods = self._names, metrics.GPU_PERIODS[self._vendor]
        slow = periods.details_at(self._readings.window.interval_ms / 1000)
        self._gauge(names.utilization, "utilization_percent", key="busy", panel="gpu_utilization")
        self._gauge(names.memory_used, "memory_bytes", key="gpu_memory", panel="gpu_memory")
        self._gauge(names.power, "power_watts", key="watts", panel="gpu_power")
        self._gauge(names.temperature, "temperature_celsius", panel="gpu_temperature")
        self._gauge(names.clock, "clock_mhz", key="clock", panel="gpu_clock")
        self._gauge(names.memory_busy, "memory_busy_percent", slow, key="memory_busy")
        self._gauge(names.memory_clock, "memory_clock_mhz", slow)
        self._gauge(names.decoder, "decoder_percent", slow)
        self._gauge(names.encoder, "encoder_percent", slow)
        self._gauge(names.pcie, "pcie_bytes_per_second", periods.totals, key="pcie", of=self._samples.summed)
        self._activity(slow)
        for place, usage in self.usages.items():
            self._counters(place, usage, periods.totals)
            self._limits(usage, self._windows[place].at_most_every(slow))

    def _stacked(
        self, find: Callable[[str], Series | None], period: float
    ) -> Iterator[tuple[list[int], Series, Window]]:
        """The GPUs' series, with a row of values for each of those that have the same times."""

        def stack() -> tuple[list[int], Series, Window]:
            values = np.array([series.values for series in group.values()])
            return list(group), Series({}, times, values), window.at_most_every(period)

        group: dict[int, Series] = {}
        times, window = np.empty(0), self._readings.window
        for place, usage in self.usages.items():
            if series := find(usage.card):
                alike = series.times is times and self._windows[place] is window
                if group and not (alike and len(group) * len(times) < _MOST_STACKED):
                    yield stack()
                    group = {}
                group[place], times, window = series, series.times, self._windows[place]
        if group:
            yield stack()

    def _gauge(
        self,
        metric: Metric,
        figure: str,
        period: float = 0,
        *,
        key: str | None = None,
        panel: str | None = None,
        of: Callable[..., Series | None] | None = None,
    ) -> None:
        """Sets `figure` in each usage, `key` in the readings, and `panel` in the plots."""
        if not self._samples.has(metric):
            return
        find = of or self._samples.one
        for places, series, window in self._stacked(lambda card: find(metric, card=card), period):
            curve, usages = Curve.of_gauge(series, window), [self.usages[place] for place in places]
            for usage, stat in zip(usages, curve.stats(window)):
                setattr(usage, figure, stat)
            if key:
                self._readings.add_gpus(key, places, curve)
            if panel:
                limits = {
                    "gpu_memory": [usage.memory_total_bytes for usage in usages],
                    "gpu_power": [usage.power_cap_watts for usage in usages],
                }
                self._plots.add(panel, [usage.name for usage in usages], curve, limits.get(panel, [None]))

    def _activity(self, period: float) -> None:
        if self._vendor != "nvidia" or not self._samples.has(metrics.HARDWARE_COUNTER):
            return
        for name, key in _ACTIVITIES.items():

            def find(card: str, name: str = name) -> Series | None:
                return self._samples.one(metrics.HARDWARE_COUNTER, card=card, source="gpm", name=name)

            for places, series, window in self._stacked(find, period):
                curve, usages = Curve.of_past_means(series, window), [self.usages[place] for place in places]
                for usage, stat in zip(usages, curve.stats(window)):
                    usage.activity_percent[key] = stat
                self._readings.add_gpus(key, places, curve)
                if key == "sm":
                    self._plots.add("gpu_sm", [usage.name for usage in usages], curve, gapless=True)

    def _counters(self, place: int, usage: GpuUsage, period: float) -> None:
        samples, names, window, card = self._samples, self._names, self._windows[place], usage.card

        def grown(series: Series | None, scale: float = 1) -> float | None:
            return total_growth(series, window, scale) if series else None

        power = samples.one(names.power, card=card)
        counter = None if metrics.energy_includes_cpu(usage.model) else samples.one(names.energy, card=card)
        watts, usage.energy_estimated = energy(
            counter, Curve.of_gauge(power, window) if power else None, window
        )
        if watts:
            self._plots.phases.add("gpu_energy", watts)
            usage.energy_joules = watts.total(window)
        usage.ecc_corrected = grown(samples.one(names.ecc_errors, card=card, kind="corrected"))
        usage.ecc_uncorrected = grown(samples.one(names.ecc_errors, card=card, kind="uncorrected"))
        if usage.ecc_corrected or usage.ecc_uncorrected:
            blocks = metrics.RAS_ERRORS.items() if self._vendor == "amd" else ()
            usage.faulty_blocks = sorted(
                {block for (block, _), each in blocks if grown(samples.one(each, card=card))}
            )
        # An idle GPU may rest some of its lanes, so the widest reading counts, and one must be from mid-job.
        width, fitted = (
            samples.one(names.pcie_width, card=card),
            samples.highest(names.pcie_max_width, card=card),
        )
        if width and fitted and len(width.times) > 2 and width.values.max() < fitted:
            replays = grown(samples.one(names.pcie_replays, card=card))
            usage.narrow_link = NarrowLink(int(width.values.max()), int(fitted), replays)
        usage.link_sent_bytes = grown(samples.one(names.link_written, card=card), 1024)
        if link := samples.one(names.link_read, card=card):
            usage.link_received_bytes = grown(link, 1024)
            traffic = Curve.of_counter(link).scaled(1024).without_gaps(window.at_most_every(period))
            self._readings.add_gpus("link", [place], traffic)

    def _limits(self, usage: GpuUsage, window: Window) -> None:
        samples, names, card = self._samples, self._names, usage.card
        throttled = {
            series.labels["reason"]: Curve.of_past_means(series, window).total(window) or 0.0
            for series in sorted(
                samples.all(names.throttled, card=card), key=lambda each: each.labels["reason"]
            )
        }
        usage.throttled_seconds = throttled.pop("any", max(throttled.values(), default=None))
        usage.throttled_seconds_by_reason = throttled
        units = samples.highest(names.compute_units, card=card)
        if units and (occupied := samples.one(names.occupied_units, card=card)):
            usage.occupancy_percent = Curve.of_gauge(occupied, window).scaled(100 / units).stat(window)
