"""Computation, storage, import and export of co-occurrence counts. This package does not import JAX."""
