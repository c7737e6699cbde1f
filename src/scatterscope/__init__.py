"""Precision bounds, localisation and reconstruction through scattering media.

The public names are listed in ``__init__.pyi`` and imported on first use, so that importing the
package does not import PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
