"""What the supervisor tells a collector as it starts it."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import asdict, dataclass

from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Job

PLAN_VARIABLE = "OMNISTAT_LITE_PLAN"
TIME_SIGNAL_SECONDS = 0.1  # until its collectors are ready, the supervisor writes the time to their input
END_TASKS = b"end tasks\n"  # on their input too
ALIVE_SECONDS = 10.0  # a collector gives a sign of life this often


@dataclass
class Plan:
    """A collector's orders. They travel in its environment, and so hold no secret."""

    job: Job
    settings: Settings
    folder: str  # the job's
    recording_key: str  # random, and no secret: it tells our sockets from those of other recordings
    supervisor_host: str
    supervisor_node: str | None  # None on a login host
    supervisor: tuple[int, float]  # its pid and start
    root: tuple[int, float]  # likewise of `run`, or of the script that called `start`
    scraped: bool = False
    sent_ms: int = 0
    config_file: str | None = None  # that of --config, in which `trace` finds its profiles

    def encode(self) -> str:
        """The plan as one word that any shell and locale pass on. It is small even for thousands of nodes."""
        return base64.b64encode(zlib.compress(json.dumps(asdict(self)).encode())).decode()

    @classmethod
    def decode(cls, text: str) -> Plan:
        data = json.loads(zlib.decompress(base64.b64decode(text)))
        return cls(**{**data, "job": Job.from_json(data["job"]), "settings": Settings(**data["settings"])})

    def collector_tag(self, node: str) -> str:
        """The part of a collector's address that tells it from those of other nodes and recordings."""
        return f"{self.recording_key[:8]}{zlib.crc32(node.encode()):08x}"

    @property
    def journal(self) -> str:
        return f"{self.folder}/journal"

    @property
    def flush_seconds(self) -> float:
        """How long a sample may wait for its block. A very large job spares the file system."""
        return max(1.5, len(self.job.nodes) / 500)
