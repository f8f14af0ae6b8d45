"""The job's own output: where it is, how far it says the job has got, and why it says the job failed."""
