"""The importer of PyTorch's ATen graphs. Importing any file here but `state_dicts` imports torch.

    module ── exporting ──┐
                          ├── importer ──────────────┐
    .pt2 ──── archives ───┘                          ├── translation, with `operators` and `decompositions`
    torch.compile ── partitioning ── segments ───────┘

`modules` exports a module again for a call that fails the `assumptions` of its earlier traces.
"""

__all__: list[str] = []
