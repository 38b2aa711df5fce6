"""Each is run as `python -m benchmarks.NAME`, prints its figures, and exits with 1 if it misses its goal."""
