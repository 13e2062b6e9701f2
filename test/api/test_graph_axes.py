"""Axes, and the user errors that are reported as a graph is built."""

import pickle

import numpy as np
import pytest

import ngraph as ng

A, B, C, N, REC = map(ng.make_axis, (2, 3, 4, 5, 6), ("A", "B", "C", "N", "REC"))


def test_axes_are_equal_by_name_alone():
    other = ng.make_axis(9, "A")
    assert isinstance(other, ng.Axis)
    assert (other, hash(other)) == (A, hash(A))
    assert A != B
    assert ng.make_axis(2) != ng.make_axis(2)
    assert other.named("B") is other
    assert other == B


def test_a_length_is_set_at_any_time():
    axis = ng.make_axis()
    x = ng.placeholder([axis, B])
    derived = [x[1:], ng.pad(x, [1, 0]), ng.flatten(x), ng.concat_along_axis([x, x], axis)]
    assert (axis.length, x.axes.lengths, x.axes.size) == (None, (None, 3), None)
    assert [y.shape[0] for y in derived] == [None] * 4
    for length in (4, 7):
        axis.length = length
        assert (x.shape, x.axes.size) == ((length, 3), 3 * length)
        assert [y.shape[0] for y in derived] == [length - 1, length + 2, 3 * length, 2 * length]


def test_a_long_chain_of_renames_keeps_an_unset_length():
    first = ng.make_axis()
    x = ng.placeholder(first)
    for _ in range(1500):
        x = ng.cast_axes(x, ng.make_axis())
    first.length = 3
    assert x.shape == (3,)


def test_an_unset_length_is_sized_by_each_call():
    x = ng.placeholder([ng.make_axis(name="N")])
    run = ng.transformers.make_transformer().computation([ng.batch_size(x), x[1:] * 2], x)
    for length in (3, 0, 1, 40):
        size, doubled = run(np.arange(length))
        assert (size, doubled.tolist()) == (length, list(range(2, 2 * length, 2)))


def test_axes_are_a_sequence():
    axes = ng.make_axes([B, A, C])
    assert (len(axes), list(axes), axes[0], axes[-1], axes.index(A)) == (3, [B, A, C], B, C, 1)
    assert isinstance(axes[1:], ng.Axes)
    assert axes[::-1] == ng.make_axes([C, A, B]) != axes
    assert (axes.names, axes.lengths, axes.size) == (("B", "A", "C"), (3, 2, 4), 24)
    assert A in axes
    assert N not in axes
    assert {axes: 1}[ng.make_axes([B, A, C])] == 1
    assert (len(ng.make_axes()), ng.make_axes().size) == (0, 1)


def test_one_axis_or_any_iterable_serves():
    for spell in (lambda: A, lambda: [A], lambda: {A}, lambda: iter([A]), lambda: ng.make_axes(A)):
        assert ng.make_axes(spell()).names == ng.placeholder(spell()).axes.names == ("A",)
        assert ng.sum(ng.placeholder([A, B]), spell()).axes == ng.make_axes([A, B]) - spell() == [B]
        assert ng.concat_along_axis([ng.placeholder(A)] * 2, spell()).shape == (4,)


def test_a_nested_list_is_a_flattened_axis():
    axes = ng.make_axes([A, [B, [C, N]]])
    assert (axes.lengths, axes.full_lengths, axes.size) == ((2, 60), (2, (3, (4, 5))), 120)
    assert axes[1].axes[0] is B
    assert axes == ng.make_axes([A, [B, [C, N]]]) != ng.make_axes([A, [[C, N], B]])


def test_axes_combine_as_ordered_sets():
    left, right = ng.make_axes([C, A, B]), ng.make_axes([N, B, C])
    assert (left + N, [N] + left) == ([C, A, B, N], [N, C, A, B])  # noqa: RUF005
    assert (left - right, left & right, left | right) == ([A], [C, B], [C, A, B, N])
    assert left.is_sub_set([A, B, C, N])
    assert left.is_super_set(A)
    assert left.is_equal_set([A, B, C])
    assert not any([left.is_sub_set(right), left.is_super_set(right), left.is_equal_set([A, B])])


def test_special_axes():
    axes, plain = ng.make_axes([REC, C, N, A]), ng.make_axes([A, B])
    assert (axes.batch_axis(), axes.recurrent_axis(), axes.channel_axis()) == (N, REC, C)
    assert (axes.batch_axes(), axes.sample_axes(), axes.feature_axes()) == ([N], [REC, C, A], [C, A])
    assert (plain.batch_axis(), plain.recurrent_axis(), plain.channel_axis()) == (None, None, None)
    assert (plain.find_by_name("B"), plain.find_by_name("N"), plain.batch_axes()) == ([B], [], [])


def test_an_error_in_full():
    image = ng.placeholder([ng.make_axis(128, "N"), ng.make_axis(784, "F")]).named("image")
    bias = ng.variable(ng.make_axis(100, "F")).named("bias")
    with pytest.raises(ng.UnmatchedAxesError) as caught:
        image + bias
    line = caught.tb.tb_lineno
    assert str(caught.value).splitlines() == [
        f"{__file__}:{line}: cannot add tensors whose axis 'F' has different lengths",
        f"  left:  (N: 128, F: 784)  'image', made at {__file__}:{line - 3}",
        f"  right: (F: 100)          'bias', made at {__file__}:{line - 2}",
        "If these are different axes, rename one with ng.cast_axes.",
    ]


def tensor(**lengths):
    return ng.placeholder(map(ng.make_axis, lengths.values(), lengths))


x, longer, other = tensor(A=2, B=3), tensor(B=7, A=2), tensor(B=3, C=4)
image = tensor(I=4, D=1, H=5, W=5, N=2)
filter = tensor(I=4, T=1, R=3, S=3, K=6)
narrow = tensor(I=3, T=1, R=3, S=3, K=6)
H = image.axes[2]
R = filter.axes[2]
UNSIZED = [ng.make_axis() for _ in range(5)]
logits, labels, lens, short = tensor(REC=6, N=5, V=3), tensor(L=4), tensor(N=5), tensor(N=4)
flags = ng.placeholder(A, bool)

# Each user error, what its message says, and the operands that it shows.
AXES_ERRORS = [
    (lambda: x * longer, "axis 'B' has different lengths", x, longer),
    (lambda: ng.maximum(x, longer), "axis 'B' has different lengths", x, longer),
    (lambda: x < longer, "cannot compare", x, longer),
    (lambda: ng.where(x, 0, longer), "axis 'B' has different lengths", x, longer),
    (lambda: ng.dot(x, longer), "axis 'B' has different lengths", x, longer),
    (lambda: ng.dot(x, other, A), "cannot contract axis 'A'", x, other),
    (lambda: ng.sum(x, C), "cannot reduce axis 'C'", x),
    (lambda: ng.L2_norm(x, out_axes=C), "cannot keep axis 'C'", x),
    (lambda: ng.mean(x, A, A), "disagree", x),
    (lambda: ng.softmax(x, C), "axis 'C'", x),
    (lambda: ng.cross_entropy_multi(x, other), "an axis the other lacks", x, other),
    (lambda: ng.cross_entropy_binary(x, other), "an axis the other lacks", x, other),
    (lambda: ng.cross_entropy_binary_inner(x, longer), "different lengths", x, longer),
    (lambda: ng.cast_axes(x, [B, A]), "do not fit", x),
    (lambda: ng.cast_role(x, A), "do not fit", x),
    (lambda: ng.map_roles(x, {"A": "B"}), "axis 'B'", x),
    (lambda: ng.axes_with_order(x, [A, B, C]), "not a reordering", x),
    (lambda: ng.axes_with_order(x, longer.axes), "different lengths", x),
    (lambda: ng.broadcast(x, [A, C]), "lack 'B'", x),
    (lambda: ng.expand_dims(x, A, 0), "already has", x),
    (lambda: ng.one_hot(x, A), "already has", x),
    (lambda: ng.flatten(x, [[A, C]]), "no axis 'C'", x),
    (lambda: ng.flatten(x, [tensor(A=3, B=2).axes]), "different lengths", x),
    (lambda: ng.unflatten(x, [A, B, C]), "do not fit", x),
    (lambda: x[0, 0, 0], "cannot index 2 axes by 3", x),
    (lambda: x[2], "position 2 of axis 'A'", x),
    (lambda: x[0, -4], "axis 'B'", x),
    (lambda: ng.tensor_slice(x, [0], [C]), "do not fit", x),
    (lambda: ng.slice_along_axis(x, C, 0), "axis 'C'", x),
    (lambda: ng.stack([x, longer], N), "different lengths", x, longer),
    (lambda: ng.stack([x, x], N), "do not fit", x),
    (lambda: ng.stack([x, x], A), "already has", x),
    (lambda: ng.concat_along_axis([x, longer], A), "different lengths", x, longer),
    (lambda: ng.concat_along_axis([x, other], B), "different axes", x, other),
    (lambda: ng.concat_along_axis([x, x], C), "axis 'C'", x),
    (lambda: ng.pad(x, [1]), "cannot pad", x),
    (lambda: ng.pad(x, [1, 1], x.axes), "do not fit", x),
    (lambda: ng.deriv(x, other), "not a scalar", x),
    (lambda: ng.deriv(x, x, other), "axis 'C'", x, other),
    (lambda: ng.deriv(x, x, longer), "different lengths", x, longer),
    (lambda: ng.conv(image, narrow, {H: R}), "axis 'I' has different lengths", image, narrow),
    (lambda: ng.conv(image, filter, {R: H}), "cannot slide along axis 'R'", image),
    (lambda: ng.conv(image, filter, {H: R}, dilation=3), "does not fit", image, filter),
    (lambda: ng.conv(image, filter, {H: R}, groups=2), "groups", image, filter),
    (lambda: ng.conv(image, tensor(I=3, R=3, K=6), {H: R}, groups=2), "groups", image),
    (lambda: ng.conv(image, tensor(I=2, R=3, K=5), {H: R}, groups=2), "groups", image),
    (lambda: ng.convolution({}, x, filter, UNSIZED), "must have 5 axes", x),
    (lambda: ng.convolution({}, image, narrow, UNSIZED), "numbers of channels", image, narrow),
    (lambda: ng.convolution({}, image, filter, image.axes), "do not fit", image, filter),
    (lambda: ng.deconvolution({}, image, filter, UNSIZED), "numbers of channels", image, filter),
    (lambda: ng.deconvolution({}, image, ng.Transpose(filter), image.axes), "do not fit", image),
    (lambda: ng.pooling({"R": 2}, image, image.axes), "do not fit", image),
    (lambda: ng.pool(image, {H: 6}), "does not fit", image),
    (lambda: ng.gather(x, longer, A), "different lengths", x, longer),
    (lambda: ng.gather(x, 0, C), "axis 'C'", x),
    (lambda: ng.scatter_add(x, 0, other, A), "extra axis 'C'", other),
    (lambda: ng.lookuptable(other, lens, [A, C]), "do not fit", other, lens),
    (lambda: ng.sort(x, C), "axis 'C'", x),
    (lambda: ng.ctc(x, labels, lens, lens), "numbers of axes", x, labels),
    (lambda: ng.ctc(logits, labels, lens, short), "different lengths", logits, short),
]
OTHER_ERRORS = [
    (lambda: ng.make_axis(-1), "whole number"),
    (lambda: ng.make_axis("A"), "whole number"),
    (lambda: ng.make_axis(2, 3), "name is a string"),
    (lambda: ng.make_axes([A, B, A]), "appears twice"),
    (lambda: ng.make_axes([A, None]), "expected an axis"),
    (lambda: ng.placeholder([2, 3]), "expected an axis"),
    (lambda: ng.sum(x, "A"), "expected an axis"),
    (lambda: ng.sum(x, 0), "expected an axis"),
    (lambda: x.axes + other.axes, "axis 'B' appears twice"),
    (lambda: x.axes.index(C), "no axis"),
    (lambda: ng.placeholder(A, complex), "not an element type"),
    (lambda: ng.cast(x, "text"), "not an element type"),
    (lambda: ng.constant([1, 2, 3], A), "does not fit"),
    (lambda: ng.constant([[1], [2, 3]]), "array of numbers"),
    (lambda: ng.constant(300, dtype=np.int8), "does not fit"),
    (lambda: ng.variable([A, B], initial_value=np.ones((3, 2))), "does not fit"),
    (lambda: ng.variable(x.axes, initial_value=x), "array of numbers"),
    (lambda: x + None, "array of numbers"),
    (lambda: -flags, "bools"),
    (lambda: ng.scatter_add(flags, 0, True, A), "bools"),
    (lambda: ng.safelog(x, None), "limit"),
    (lambda: ng.argmax(x[:0]), "no elements"),
    (lambda: x[0.5], "cannot index"),
    (lambda: x[x], "ng.gather"),
    (lambda: x[::0], "step"),
    (lambda: ng.expand_dims(x, C, 3), "position"),
    (lambda: ng.expand_dims(x, 0, C), "position"),
    (lambda: ng.flatten_at(x, B), "position"),
    (lambda: ng.map_roles(x, [A, B]), "dict"),
    (lambda: ng.stack([], A), "one or more"),
    (lambda: ng.one_hot(x, [C, N]), "one axis"),
    (lambda: ng.pad(x, [0, -1]), "at least 0"),
    (lambda: ng.deriv(x, 1.0, x), "by an op"),
    (lambda: ng.deriv(x, flags, x), "need floats"),
    (lambda: ng.conv(image, filter, [H, R]), "dict"),
    (lambda: ng.conv(image, filter, {H: R}, strides=0), "at least 1"),
    (lambda: ng.conv(image, filter, {H: R}, strides=[1, 1]), "one for each"),
    (lambda: ng.pool(image, 2), "dict"),
    (lambda: ng.pool(image, {H: 2}, "min"), "'max' or 'avg'"),
    (lambda: ng.pooling(image, {}, UNSIZED), "dict"),
]


def error_from(attempt):
    """Return the error that a lambda raises, after checking that it names the lambda's line."""
    with pytest.raises(ValueError) as caught:
        attempt()
    assert isinstance(caught.value, ng.NGraphError)
    assert str(caught.value).startswith(f"{__file__}:{attempt.__code__.co_firstlineno}: ")
    return caught.value


@pytest.mark.parametrize("case", AXES_ERRORS, ids=lambda case: case[1])
def test_an_error_about_axes_shows_the_line_the_operands_and_a_remedy(case):
    attempt, problem, *operands = case
    error = error_from(attempt)
    assert isinstance(error, ng.UnmatchedAxesError)
    first, *shown, remedy = str(error).splitlines()
    assert problem in first
    for op in operands:
        assert any(str(op.axes) in line and f"'{op.name}', made at {__file__}" in line for line in shown)
    assert remedy[0].isupper()
    assert remedy.endswith(".")


@pytest.mark.parametrize(("attempt", "problem"), OTHER_ERRORS, ids=[problem for _, problem in OTHER_ERRORS])
def test_other_user_errors_show_the_line(attempt, problem):
    assert problem in str(error_from(attempt))


def test_lengths_that_come_to_differ_are_reported_at_the_op():
    late = ng.make_axis(name="B")
    y = ng.placeholder(late)
    add = lambda: x + y  # noqa: E731
    total = add()
    with pytest.raises(ValueError, match="axis 'B'"):
        ng.transformers.make_transformer().computation(total, x, y)(np.ones((2, 3)), np.ones(4))
    late.length = 4
    with pytest.raises(ng.UnmatchedAxesError, match=f":{add.__code__.co_firstlineno}: .*different lengths"):
        ng.transformers.make_transformer().computation(total, x, y)


def test_derived_lengths_follow_a_length_that_is_set_again():
    A, B = ng.make_axis(2, "A"), ng.make_axis(3, "B")
    x = ng.placeholder([A, B])
    rest = ng.pad(x[:, 1:], [0, 1])
    whole = x[:, :3]
    last = x[:, 2]
    B.length = 5
    assert (rest.shape, whole.shape) == ((2, 6), (2, 3))
    sizes = ng.transformers.make_transformer().computation([ng.tensor_size(rest), ng.uniform(whole)])()
    assert (sizes[0], sizes[1].shape) == (12, (2, 3))
    B.length = 2
    with pytest.raises(ng.UnmatchedAxesError, match="the slice reaches position 2 of axis 'B'"):
        ng.transformers.make_transformer().computation(last, x)


def test_an_unnamed_axis_from_another_process_differs_from_those_made_later():
    foreign = ng.make_axis(3)
    foreign.named(f"axis_{int(foreign.name.removeprefix('axis_')) + 3}")
    arrived = pickle.loads(pickle.dumps(foreign))
    assert (arrived, arrived.length) == (foreign, 3)
    assert arrived not in [ng.make_axis(3) for _ in range(5)]
