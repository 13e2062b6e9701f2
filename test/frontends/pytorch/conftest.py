"""Each test starts with a seeded generator, and with nothing that Dynamo has compiled for another."""

import pytest


def pytest_itemcollected(item):
    # PyTorch warns of its own use of what it has deprecated.
    for category in ("DeprecationWarning", "FutureWarning"):
        item.add_marker(pytest.mark.filterwarnings(f"ignore::{category}"))
    # Dynamo warns of a cached function in transformers, whatever the back end.
    item.add_marker(pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`"))


@pytest.fixture(autouse=True)
def fresh_torch():
    torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
    torch.manual_seed(0)
    torch.compiler.reset()
