"""Scores, word senses and plots."""
