import os

from hypothesis import HealthCheck, settings

os.environ["NGRAPH_VERIFY"] = "1"

settings.register_profile(
    "ngraph", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("ngraph")
