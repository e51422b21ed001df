"""The training loop around the optax step. It is independent of the methods."""
