"""The passes of the axes level. They serve every device.

A few ideas recur in all of them:

- An op on dynamic dimensions may imply a run-time shape check, such as that its operands agree on the length
  of an axis. Removing the op would lose that check, so a rewrite first asks `op.needs_no_check`.
- A view (`ViewOp`) is an op that only re-indexes its operand: a rename, reorder, broadcast, split, merge,
  slice or pad.
- A contraction is a dot or a convolution.
- A splat is a constant whose elements are all the same number.
"""
