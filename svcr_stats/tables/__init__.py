"""What summaries say, and how they look."""
