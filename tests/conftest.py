import os

import dask
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_worker():
    """The suite already runs on every core. Tests of parallel work set `num_workers` themselves."""
    with dask.config.set(num_workers=1):
        yield
