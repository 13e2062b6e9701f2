"""Replaces ATen's backward pass of attention with an operator that needs only the queries, keys and values.

ATen's takes each query's log-sum-exp from the forward pass, which would then have to store all the scores.
"""

import torch

from ngraph.frontends.pytorch.mutation import producer

_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _attention_gradient(
    grad: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    is_causal: bool,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Define the operator, for PyTorch to find its results' types by."""
    y, totals = _FORWARD(query, key, value, 0, is_causal, attn_mask=attn_mask, scale=scale)
    gradients: tuple[torch.Tensor, torch.Tensor, torch.Tensor]
    gradients = _BACKWARD(grad, query, key, value, y, totals, 0, is_causal, attn_mask=attn_mask, scale=scale)
    return gradients


_operator = torch.library.custom_op("ngraph::attention_gradient", _attention_gradient, mutates_args=())
_operator.register_fake(_attention_gradient)


def replace_attention_gradients(module: torch.fx.GraphModule) -> None:
    """Rewrite the joint graph of a forward and a backward pass."""
    for node in module.graph.find_nodes(op="call_function", target=_BACKWARD):
        grad, query, key, value, _, totals, _, is_causal = node.args
        forward = producer(totals)
        # Ring attention passes the log-sum-exp of more keys than these, and is left to PyTorch.
        if forward.target is _FORWARD and forward.args[:3] == (query, key, value):
            node.target = torch.ops.ngraph.attention_gradient.default
            node.args = grad, query, key, value, is_causal
    module.recompile()
