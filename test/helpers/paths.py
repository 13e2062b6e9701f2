"""The folders that tests read."""

import sys
from pathlib import Path

HELPERS = Path(__file__).parent
TESTS = HELPERS.parent
FIXTURES = TESTS / "fixtures"
ROOT = TESTS.parent
DATA = ROOT.parent / "shared" / "data"
"""Real datasets and model files, which are kept outside the repository. A test skips without them."""
FOLDER_ERROR = "Permission denied" if sys.platform == "win32" else "Is a directory"
"""What the system says of an attempt to read a folder as a file."""
