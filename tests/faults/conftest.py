import gc

import pytest


@pytest.fixture(autouse=True)
def _quickCollections():
    """These tests collect often, and need not walk all that earlier ones have left."""
    gc.collect()
    gc.freeze()
