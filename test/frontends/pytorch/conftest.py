"""Each test starts with a seeded generator, and with nothing that Dynamo has compiled for another."""

import pytest


@pytest.fixture(autouse=True)
def fresh_torch():
    torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
    torch.manual_seed(0)
    torch.compiler.reset()
