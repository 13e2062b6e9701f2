"""Each use of xDSL's private API still works. A failure here means that xDSL has changed it."""

import gc
import weakref

import pytest
from xdsl.context import Context
from xdsl.dialects import test
from xdsl.dialects.builtin import Builtin, IntegerType, ModuleOp, f32
from xdsl.ir import Block, Operation, Region
from xdsl.irdl import operand_def, result_def, var_operand_def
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
from ngraph.support.third_party.xdsl_ops import (
    QuickOp,
    append_op,
    clone_op,
    create_op,
    dismantle,
    op_definition,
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


def sample_op(create, operands):
    inner = create(test.TestOp, operands=operands[:1], result_types=[f32])
    user = create(test.TestOp, operands=inner.results)
    region = Region(Block([inner, user], arg_types=[f32]))
    return create(test.TestOp, operands=operands, result_types=[f32, f32], regions=[region])


def uses_of(value):
    return {(use.operation, use.index) for use in value.uses}


def test_a_quickly_made_op_has_the_fields_of_xdsls():
    a, b = Block(arg_types=[f32, f32]).args
    ours = sample_op(create_op, [a, b, a])
    theirs = sample_op(lambda kind, **parts: kind.create(**parts), [a, b, a])
    assert all(hasattr(ours, field) for field in vars(theirs))
    assert vars(ours.results[1]).keys() == vars(theirs.results[1]).keys()
    assert ours.is_structurally_equivalent(theirs)
    assert {(ours, 0), (ours, 2)} < uses_of(a)
    assert [(result.owner, result.index) for result in ours.results] == [(ours, 0), (ours, 1)]


def test_a_clone_equals_xdsls_and_reads_the_mapped_values():
    a, b = Block(arg_types=[f32, f32]).args
    op = sample_op(create_op, [a])
    op.results[0].name_hint = "first"
    ours = clone_op(op, {a: b})
    assert str(ours) == str(op.clone({a: b}))
    assert ours.is_structurally_equivalent(op.clone({a: b}))
    assert (ours, 0) in uses_of(b)


def test_appended_ops_are_linked_both_ways():
    block = Block()
    ops = [test.TestOp() for _ in range(3)]
    for op in ops:
        append_op(block, op)
    assert list(block.ops) == ops
    assert list(reversed(block.ops)) == ops[::-1]
    assert {op.parent for op in ops} == {block}


def test_a_dismantled_op_is_freed_without_the_cycle_collector():
    op = sample_op(create_op, Block(arg_types=[f32]).args)
    op.drop_all_references()
    references = [weakref.ref(each) for each in op.walk()]
    gc.disable()
    try:
        dismantle(op)
        del op
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_named_operands_and_results_are_read_as_xdsl_reads_them():
    @op_definition
    class Sample(QuickOp):
        name = "test.sample"
        first = operand_def()
        middle = var_operand_def()
        last = operand_def()
        result = result_def()

    values = Block(arg_types=[f32] * 4).args
    op = Sample.create(operands=values, result_types=[f32])
    assert (op.first, tuple(op.middle), op.last) == (values[0], values[1:3], values[3])
    assert op.result is op.results[0]
    op.verify()
