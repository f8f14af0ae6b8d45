"""The parser that each of Omnistat's commands starts from."""

from __future__ import annotations

import argparse


def new_parser(name: str, description: str, *examples: str) -> argparse.ArgumentParser:
    """A parser whose help ends with examples, each given as the words after the command's name."""
    return argparse.ArgumentParser(
        name,
        description=description,
        epilog="\n  ".join(["Example:", *(f"{name} {words}" for words in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
