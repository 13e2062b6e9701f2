"""Finding which axes a reshape merges and splits, where lengths may be expressions."""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, exact_quotient, from_terms, product, terms
from ngraph.frontends.positional.partial_evaluator import PartialEvaluator
from ngraph.frontends.positional.shapes import Integer, Invalid, shown


def completed(known: PartialEvaluator, old: Sequence[Length], shape: Sequence[Integer]) -> list[Length]:
    """The new lengths, with any -1 worked out. Each is spelled as an old one where it seems to be that."""
    message = f"cannot reshape {shown(old)} to {shown(shape)}"
    if any(isinstance(length, int) and length < -1 for length in shape) or list(shape).count(-1) > 1:
        raise Invalid(message)
    if -1 not in shape and any(isinstance(length, SSAValue) for length in shape):
        f = known.compute
        is_open = [f("equal", n, -1) if isinstance(n, SSAValue) else 0 for n in shape]
        factors = (f("where", unset, 1, n) for unset, n in zip(is_open, shape, strict=True))
        # With a 0 among the lengths the result is empty, which the check on the sizes accepts or refuses.
        rest = f("div", product(old), f("max", reduce(partial(f, "mul"), factors), 1))
        shape = [f("where", unset, rest, n) for unset, n in zip(is_open, shape, strict=True)]
    new = [known.length(n) for n in shape]
    new = [next((o for o in old if n not in old and known.likely_equal(o, n)), n) for n in new]
    for asked, found in zip(shape, new, strict=True):
        if not isinstance(asked, SSAValue) and asked != found:
            known.same(asked, found, message)
    if -1 in new:
        new[new.index(-1)] = _rest(known, old, new, message)
    known.same(product(old), product(new), message)
    return new


def _rest(known: PartialEvaluator, old: Sequence[Length], new: Sequence[Length], message: str) -> Length:
    whole, parts = list(old), []
    for i, length in enumerate(new):
        # An empty axis that stays in its place cancels, just as it does while its length is free.
        if length in whole and (length != 0 or old[i : i + 1] in ([0], (0,))):
            whole.remove(length)
        elif length != -1:
            parts.append(length)
    size, divisor = product(whole), product(parts)
    if divisor == 0:
        raise Invalid(message)
    quotients = (exact_quotient(from_terms([term]), from_terms(terms(divisor)[:1])) for term in terms(size))
    exact = (q for q in (exact_quotient(size, divisor), *quotients) if q is not None and q * divisor == size)
    return next(exact, size // divisor)


def shortest_match(old: Sequence[Length], new: Sequence[Length]) -> tuple[int, int]:
    """The fewest leading axes of each shape that hold the same number of elements."""
    if old and new and old[0] == new[0] != 0:
        return 1, 1
    is_empty = 0 in old or 0 in new
    counts = [(take, give) for take in range(len(old) + 1) for give in range(len(new) + 1) if take + give]
    matches = (
        (take, give)
        for take, give in sorted(counts, key=sum)
        if product(old[:take]) == product(new[:give])
        and not (is_empty and product(old[take:]) != product(new[give:]))
    )
    return next(matches, (len(old), len(new)))
