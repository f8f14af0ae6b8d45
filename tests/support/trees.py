"""Made-up /proc and /sys trees."""

from omnistat_lite.sources.base import Context


def write_tree(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(text))


def context_at(root, **options):
    return Context(proc=root / "proc", sys=root / "sys", dev=root / "dev", **options)
