"""Trained vectors: file formats, queries and scores. Nothing here imports JAX."""
