"""Each use of xDSL's private API still works. A failure here means that xDSL has changed it."""

import pytest
from xdsl.context import Context
from xdsl.dialects import test
from xdsl.dialects.builtin import Builtin, IntegerType, ModuleOp, f32
from xdsl.ir import Block, Operation, Region
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input

from ngraph.support.third_party.xdsl import (
    HookedLexer,
    HookedParser,
    HookedWalker,
    append_nested_ops,
    matched_op_type,
)


class AnyOp(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        pass


class OnlyModules(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ModuleOp, rewriter: PatternRewriter):
        pass


def parse(text, parser=HookedParser, lexer=HookedLexer):
    """Parse some text, followed by one op, since xDSL refuses a file that has none."""
    text += " builtin.module {}"
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(test.Test)
    return parser(context, lexer(Input(text, "<text>"))).parse_module()


def parse_and_record(text, hook, calls):
    """Parse some text, and append the arguments of each call of one hook to `calls`."""
    parse(text, parser=type("Recorder", (HookedParser,), {hook: lambda _, *args: calls.append(args)}))


def test_nested_ops_come_in_the_order_of_xdsls_walk():
    two_blocks = Region([Block([test.TestOp(), test.TestOp()]), Block([test.TestOp()])])
    module = ModuleOp([test.TestOp(regions=[two_blocks, Region(Block([test.TestOp()]))]), test.TestOp()])
    found = [module]
    append_nested_ops(module, found)
    assert found == list(module.walk())


def test_a_pattern_tells_which_ops_it_accepts():
    assert matched_op_type(OnlyModules) is ModuleOp
    assert matched_op_type(AnyOp) is Operation


def test_the_walker_calls_both_hooks_and_queues_inserted_ops():
    first, skipped, inserted = (test.TestOp() for _ in range(3))
    visited = []

    class Walker(HookedWalker):
        def fill_worklist(self, worklist, region):
            worklist.push(region.block.first_op)

        def drain_worklist(self, worklist, listener):
            visited.append(worklist.pop())
            listener.handle_operation_insertion(inserted)
            while worklist:
                visited.append(worklist.pop())
            return False

    Walker(AnyOp()).rewrite_module(ModuleOp([first, skipped]))
    assert visited == [first, inserted]


def test_the_lexer_matches_strings_with_our_pattern():
    """Exponential time would hang the test, so a spy stands in for the pattern."""
    starts = []

    class Spy:
        def match(self, text, start):
            starts.append(start)
            return HookedLexer._unescaped_characters_regex.match(text, start)

    class Lexer(HookedLexer):
        _unescaped_characters_regex = Spy()

    assert Lexer(Input(' "a"', "<text>")).lex().text == '"a"'
    assert starts == [1]


def test_the_parser_uses_the_given_lexer_which_shows_its_numbers():
    numbers = []

    class Lexer(HookedLexer):
        def on_number(self, token):
            numbers.append(token.text)

    parse("#a = [12, 0.5]", lexer=Lexer)
    assert numbers == ["12", "0.5"]


@pytest.mark.parametrize(
    ("hook", "text", "expected"),
    [
        ("on_scalar_type", "#a = [i7, f32]", [(IntegerType(7), 6), (f32, 10)]),
        ("on_dense_type", "#a = dense<0> : tensor<2x3xi32>", [(6, 16)]),
        ("on_alias", "#a = 1 !b = f32", [("#a", 0), ("!b", 7)]),
    ],
)
def test_a_hook_gets_what_was_parsed_and_where_it_starts(hook, text, expected):
    calls = []
    parse_and_record(text, hook, calls)
    assert calls == expected


def test_values_are_shown_with_their_names_as_written():
    calls = []
    parse_and_record('%x_1 = "test.op"() : () -> f32', "on_values", calls)
    ((name, (value,)),) = calls
    assert (name, value.type) == ("x_1", f32)


def test_an_unknown_op_is_shown_before_it_is_refused():
    calls = []
    with pytest.raises(ParseError):
        parse_and_record("test.missing", "on_unknown_op", calls)
    assert calls == [("test.missing",)]
