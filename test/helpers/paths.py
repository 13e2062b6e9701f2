"""The folders that tests read."""

from pathlib import Path

HELPERS = Path(__file__).parent
TESTS = HELPERS.parent
FIXTURES = TESTS / "fixtures"
ROOT = TESTS.parent
DATA = ROOT.parent / "shared" / "data"
"""Real datasets and model files, which are kept outside the repository. A test skips without them."""
