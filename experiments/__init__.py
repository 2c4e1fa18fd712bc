"""Benchmarks and studies. Run one with `python -m experiments.<name>`."""
