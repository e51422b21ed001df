"""One module for each method, which defines its `ALGORITHM`. `registry.py` lists them all.

The modules of `__init__.pyi` are imported on first use, since most of them import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
