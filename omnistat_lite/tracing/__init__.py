"""Runs ROCm's rocprofv3, and adds its files to a job's journal."""
