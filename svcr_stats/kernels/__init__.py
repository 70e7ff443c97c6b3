"""Kernels, their low-rank maps, and the functions that they expand."""
