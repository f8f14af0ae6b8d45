"""A stored data folder of format 1, which every release must read. Never write it anew.

Job 4711 ran for 60 s from START, sampled each second, ten samples to a block. Node n1 kept 2 cores busy and
held 1 GiB, node n2 twice that.
"""

import re
import shutil
from pathlib import Path

START = 1_700_000_000


def copy_sample(tool):
    shutil.copytree(Path(__file__).parents[1] / "samples/format-1", tool.data)
    return tool.job_folder


def damage_block(job_folder, node, number, tear=False):
    (path,) = (job_folder / "journal").glob(f"{node}.*")
    data = bytearray(path.read_bytes())
    inside = [found.start() for found in re.finditer(b"\x89OLJ", data)][number] + 40
    data[inside] ^= 0xFF
    path.write_bytes(data[:inside] if tear else data)
