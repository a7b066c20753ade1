"""Tuned forms of operations. Importing a file registers its forms.

Each gives what the formula in the manifold's file gives, and `tests/manifolds/test_kernels.py`
holds the two together.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
