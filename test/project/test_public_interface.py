"""What is public stays as it is, and is described. docs/stability.md says what that promises."""

import interface
import pytest
import reference
from paths import TESTS

from ngraph.transforms import pipeline

PINNED = TESTS / "public_interface.txt"


def test_the_interface_is_the_pinned_one():
    advice = "Users rely on every pinned line. If this only adds to them, run `make reference`."
    assert interface.text() == PINNED.read_text(encoding="utf-8"), advice


@pytest.mark.parametrize("page", reference.PAGES)
def test_a_reference_page_matches_the_docstrings(page):
    is_current = (reference.DOCS / page).read_text(encoding="utf-8") == reference.page_text(page)
    assert is_current, "Run `make reference`."


def test_every_public_name_has_a_docstring():
    missing = []
    for module in interface.MODULES:
        for name in (*interface.names(module), *interface.given_classes(module)):
            members = [m for m in name.members if m.kind != "attribute" and not m.name.startswith("__")]
            missing += [f"{module}: {name.name}: {each.name}" for each in (name, *members) if not each.doc]
    assert missing == []


def test_every_op_has_a_docstring():
    ops = [op for dialect in reference.DIALECTS for op in dialect.operations]
    assert [op.name for op in ops if not interface.own_doc(op)] == []


def test_every_pass_has_a_docstring():
    assert [kind.name for kind in pipeline.ALL if not reference.pass_doc(kind)] == []
