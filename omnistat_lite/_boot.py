"""Run by path, as `python -I _boot.py MODULE`: finds the package that it lies in and calls MODULE's main."""

import importlib
import os
import site
import sys

# What stays beside the application, each with the standard modules that it alone seldom needs
RESIDENT = {
    "supervisor.machine": [],
    "collector.node": ["glob"],
    "collector.vendor_child": ["glob", "shlex", "subprocess"],
}

if __name__ == "__main__":
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if packages not in sys.path:
        sys.path.insert(0, packages)
    if sys.prefix == sys.base_prefix:
        # Outside a virtual environment pip may have counted on the user's packages. They come last.
        sys.path.append(site.getusersitepackages())
    module = sys.argv.pop(1)
    if module in RESIDENT:
        importlib.import_module("omnistat_lite.slim").defer_standard_modules(*RESIDENT[module])
        process = importlib.import_module("omnistat_lite.process")
        process.refuse_huge_pages()
        process.share_one_heap()
    importlib.import_module(f"omnistat_lite.{module}").main()
