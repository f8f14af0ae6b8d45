"""The record of a job: files of self-contained blocks. docs/data.md describes the format."""
