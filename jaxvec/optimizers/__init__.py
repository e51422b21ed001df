"""The row-sparse optax step, and the built-in optimizers."""
