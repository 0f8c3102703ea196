"""Models from `transformers`."""

import sys

import pytest


def import_transformers():
    # From the root of this tree, it would take our `kernels` folder for the package of that name.
    sys.modules.setdefault("kernels", None)
    return pytest.importorskip("transformers")
