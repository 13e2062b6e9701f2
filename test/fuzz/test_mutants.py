"""The first seeds of `fuzz_files.py`."""

from functools import partial

import pytest
from fuzz import outcomes
from fuzz_files import READERS, check

SEEDS = range(30)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_rightly_or_refused(name):
    results = list(outcomes(SEEDS, check=partial(check, name)))
    assert [f"seed {outcome.seed} {outcome.failure}" for outcome in results if outcome.failure] == []
    assert not all(outcome.verdicts[0] for outcome in results), "no damage was noticed"
