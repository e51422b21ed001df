"""Fast word vectors in JAX, trained on losses that autodiff verifies.

`__init__.pyi` lists the public names. They load on first use, so work that needs no JAX does not wait for it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
