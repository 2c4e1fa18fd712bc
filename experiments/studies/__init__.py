"""Ablations. Each is a command, `python -m experiments.studies.NAME`, that writes a table and a figure."""
