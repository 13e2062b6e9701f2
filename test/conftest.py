import os

import pytest
from hypothesis import HealthCheck, settings

import ngraph as ng

os.environ["NGRAPH_VERIFY"] = "1"

settings.register_profile(
    "ngraph", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("ngraph")


@pytest.fixture(params=["cpu", "reference"])
def transformer(request):
    with ng.transformers.make_transformer_factory(request.param)() as made:
        yield made
