"""The one box QP and its solvers, which know nothing of survival or pandas."""
