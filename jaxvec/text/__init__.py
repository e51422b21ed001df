"""Turn the bytes of a corpus into word ids. Nothing here imports JAX."""
