"""The commands. They import their services when they run, so that --help and usage errors are fast."""
