"""Frame sources that read recorded data from disk."""
