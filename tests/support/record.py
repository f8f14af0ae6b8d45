"""A second reader of the journal, written from docs/data.md, as the truth for what was sampled."""

import json
import re
import struct
import zlib
from datetime import datetime


def journal_samples(job_folder):
    """(node, series, time in ms, value) of every whole block, a block that came two ways once."""
    blocks = {}
    for path in (job_folder / "journal").glob("*.journal"):
        data = path.read_bytes()
        for found in re.finditer(re.escape(b"\x89OLJ"), data):
            start = found.start()
            if len(data) >= start + 29:
                checksum, _, writer, stamp, length = struct.unpack_from("<IBQqI", data, start + 4)
                if zlib.crc32(data[start + 8 : start + 29 + length]) == checksum:
                    blocks[writer, stamp] = zlib.decompress(data[start + 29 : start + 29 + length])
    samples = []
    for payload in blocks.values():
        head, _, body = payload.partition(b"\n")
        contents = json.loads(head)
        for names, rows in contents["tables"]:
            layout = struct.Struct(f"<{rows}q{rows * len(names)}d")
            numbers, body = layout.unpack(body[: layout.size]), body[layout.size :]
            values = iter(numbers[rows:])
            node = contents["labels"]["instance"]
            samples += [(node, name, time_ms, next(values)) for time_ms in numbers[:rows] for name in names]
    return [sample for sample in samples if not sample[1].startswith("#")]


def tick_times(job_folder, node=None):
    samples = journal_samples(job_folder)
    return sorted(t for at, name, t, _ in samples if name.startswith("omnistat_info") and node in (None, at))


def seconds_of(iso_time):
    return datetime.fromisoformat(iso_time).timestamp()


def span_of(summary):
    return seconds_of(summary["job"]["start"]), seconds_of(summary["job"]["end"])


def stored_count(tool, *arguments, selector=""):
    """How many samples of ours the index holds, without the receipts and VictoriaMetrics's own."""
    ours = '__name__=~"(omnistat|rmsjob|rocm|nvml)_.*",__name__!="omnistat_journal_block_samples"'
    promql = f"sum(count_over_time({{{ours}{selector}}}[2d] offset -1d) keep_metric_names)"
    return int(tool.query(promql, *arguments)[0]["value"][1])
