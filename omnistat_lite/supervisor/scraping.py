"""How the job's VictoriaMetrics scrapes, so that it believes nobody who takes a collector's port."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.collector.messages import Target
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import replacing
from omnistat_lite.supervisor.interval import scrape_seconds

# VictoriaMetrics makes these up from any answer, and a scrape's own rules never see them.
_GENERATED = "up|scrape_.*"
_DROP_GENERATED = [{"action": "drop", "source_labels": ["__name__"], "regex": _GENERATED}]
# Versions 1.108 to 1.112 forget that rule in a scrape. An aggregation consumes its input there too.
_CONSUME_GENERATED = [
    {
        "match": f'{{__name__=~"{_GENERATED}"}}',
        "interval": "1h",
        "by": ["jobid"],
        "outputs": ["last"],
        "output_relabel_configs": _DROP_GENERATED,
        "keep_metric_names": True,
    }
]


class ScrapeConfig:
    """The files that tell a VictoriaMetrics what to scrape. They hold secrets, so `folder` is private."""

    def __init__(self, folder: Path, job: Job) -> None:
        self._job = job
        self._scrapes, self._rules = folder / "scrape.yml", folder / "relabel.yml"
        self._aggregation = folder / "aggregation.yml"
        self.newer_flags = {
            "streamAggr.config": str(self._aggregation),
            "enableMetadata": "false",  # it would keep any answer's HELP lines, which no rule sees
        }
        self.flags = [
            f"-promscrape.config={self._scrapes}",
            f"-relabelConfig={self._rules}",
            "-promscrape.noStaleMarkers",  # they would overwrite real samples
            "-promscrape.streamParse",  # so that it never holds a whole scrape
            "-promscrape.suppressScrapeErrors",  # they quote the answer: a stranger's, or ours with its seal
        ]

    def write(self, targets: Mapping[str, Target]) -> None:
        _write(self._rules, _DROP_GENERATED)
        _write(self._aggregation, _CONSUME_GENERATED)
        _write(self._scrapes, {"scrape_configs": [self._scrape(*each) for each in targets.items()]})

    def _scrape(self, node: str, target: Target) -> dict[str, object]:
        job, seconds = self._job, scrape_seconds(self._job.interval_seconds)
        labels = {
            "instance": node,
            "jobid": metrics.clean_label(job.id),
            "user": metrics.clean_label(job.user),
        }
        sealed = {"source_labels": ["__name__"], "regex": f"{target.seal}(.+)"}
        return {
            "job_name": node,
            "static_configs": [{"targets": [target.address], "labels": labels}],
            "metrics_path": "/samples",
            "scrape_interval": f"{seconds}s",
            "scrape_timeout": f"{seconds}s",
            "bearer_token": target.token,
            "follow_redirects": False,
            "metric_relabel_configs": [
                {"action": "keep", **sealed},
                {"action": "replace", **sealed, "target_label": "__name__", "replacement": "$1"},
            ],
            # With these three, a scraped series is the very series that an import would make.
            "honor_timestamps": True,
            "honor_labels": True,
            "relabel_configs": [{"action": "labeldrop", "regex": "job"}],
        }


def _write(path: Path, contents: object) -> None:
    with replacing(path) as draft:  # the server may be reading it
        draft.write_text(json.dumps(contents, ensure_ascii=False), encoding="utf-8")
