"""Measurements of the package: run each as ``python -m benchmarks.<name>``."""
