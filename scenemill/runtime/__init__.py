"""Job runtime utilities: output directories, checkpoint paths, threads and progress reporting."""
