"""For tools that look for this file; pyproject.toml holds the metadata."""

from setuptools import setup

setup()
