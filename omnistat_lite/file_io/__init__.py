"""Samples which files the job's processes read and write."""
