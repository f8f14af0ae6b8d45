"""Each source reads one kind of hardware."""
