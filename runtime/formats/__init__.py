"""The stored formats: `.ngraph` files, and `.mlir` text with its weights."""
