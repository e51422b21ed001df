"""The settings of each method as frozen dataclasses, with validation and TOML input. No JAX imports."""
