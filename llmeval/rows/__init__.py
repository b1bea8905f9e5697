"""Which rows count, and how. Other packages use only the names in `__init__.pyi`."""

import lazy_loader

# Each name loads on first use, so that `ab status` does not wait for pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
