"""Support code that tests, benchmarks and the documentation images share. It is not part of the wheel."""
