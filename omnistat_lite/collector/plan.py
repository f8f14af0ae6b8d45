"""What passes between the launcher and the collectors: a plan going out, and lines coming back."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import asdict, dataclass
from typing import Any

from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Job

PLAN_VARIABLE = "OMNISTAT_LITE_PLAN"
_MARK = "@omnistat-lite "


@dataclass
class Plan:
    """It holds no secret."""

    job: Job
    settings: Settings
    journal: str
    token_sha256: str
    launcher_host: str
    launcher_node: str | None  # None on a login host
    launcher_pid: int
    root_pid: int
    sent_ms: int = 0
    config_file: str | None = None  # that of --config, in which `trace` finds its profiles

    def encode(self) -> str:
        """One word that any shell and locale pass on unchanged, and small even for thousands of nodes."""
        return base64.b64encode(zlib.compress(json.dumps(asdict(self)).encode())).decode()

    @classmethod
    def decode(cls, text: str) -> Plan:
        data = json.loads(zlib.decompress(base64.b64decode(text)))
        return cls(**{**data, "job": Job.from_json(data["job"]), "settings": Settings(**data["settings"])})

    @property
    def flush_seconds(self) -> float:
        """How long a sample may wait for its block. A very large job spares the file system."""
        return max(1.5, len(self.job.nodes) / 500)


def format_message(node: str, kind: str, **details: Any) -> bytes:
    return f"{_MARK}{json.dumps({'node': node, 'kind': kind, **details})}\n".encode()


def parse_message(line: str) -> dict[str, Any] | None:
    """None for any other line: the scheduler's and the libraries' own output comes the same way."""
    try:
        message: dict[str, Any] = json.loads(line.partition(_MARK)[2])
    except ValueError:
        return None
    return message
