"""The two losses, and the one penalised fit that minimises them by Newton's rounds."""
