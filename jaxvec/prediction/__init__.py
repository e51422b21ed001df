"""Predicting words: tiles, architectures, and each objective with its sampler."""
