"""Evaluate LLMs with a few trusted labels and many judge scores."""

import lazy_loader

__version__ = "0.1.0"

# The public names are in __init__.pyi. Each loads on first use, so no command pays for another's libraries.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
