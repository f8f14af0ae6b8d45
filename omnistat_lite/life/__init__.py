"""Watches every process and thread of a job on one node for signs of life."""
