"""ONNX Runtime's attention operators and its rotary embedding, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import count_ops
from onnx_domains import assert_close, compare, fails, one_node, refused
from onnx_models import floats, onnx_runtime, parsed

import ngraph as ng
from ngraph.dialects import kernels

ATTENTION = "com.microsoft.Attention"
MULTI_HEAD = "com.microsoft.MultiHeadAttention"
GROUPED = "com.microsoft.GroupQueryAttention"
ROTARY = "com.microsoft.RotaryEmbedding"

PROJECTION = {"weights": floats(6, 48) / 2, "bias": floats(48)}
TABLES = {"cos_cache": np.cos(floats(20, 8)), "sin_cache": np.sin(floats(20, 8))}
WITH_CACHE = "y present_key present_value"


def mask(*shape):
    """Return a mask with a few values other than 0 and 1, in which each query sees the first key."""
    values = np.random.default_rng(0).choice(np.int32([0, 0, 0, 1, 1, 1, 2, -1]), shape)
    values[..., 0] = 1
    return values


def assert_is_one_kernel(operator, fed, stored=None, also=(), **options):
    """Check a node against ONNX Runtime, and that it becomes a flash attention kernel."""
    compare(operator, fed, stored, also=also, **options)
    model = ng.load(one_node(operator, fed, stored, **options))
    assert count_ops(model, kernels.SoftmaxOp) == 1


# Attention.


def test_attention_with_dynamic_shapes():
    first, second = ({"input": floats(*shape, 6), "mask_index": mask(*shape)} for shape in ((2, 9), (3, 2)))
    dynamic = {"input": ("B", "S", 6), "mask_index": ("B", "S")}
    assert_is_one_kernel(ATTENTION, first, PROJECTION, also=[second], dynamic=dynamic, num_heads=2)


@pytest.mark.parametrize(
    "padding",
    [mask(2, 3, 3), mask(2, 1), [2, 0], [3, 2, 1, 0], [1, 7, 0, 3, 6, 0, 3, 6]],
    ids=["by query", "repeated", "ends", "ends and starts", "ends and offsets"],
)
def test_a_padding_mask_adds_its_filter_value(padding):
    fed = {"input": floats(2, 3, 6), "mask_index": np.int32(padding)}
    compare(ATTENTION, fed, PROJECTION, num_heads=2, mask_filter_value=-2.0, scale=0.1)


def test_causal_attention_with_a_past():
    fed = {
        "input": floats(2, 3, 6),
        "mask_index": mask(2, 7),
        "past": floats(2, 2, 2, 4, 8),
    }
    compare(ATTENTION, fed, PROJECTION, outputs="y present", num_heads=2, unidirectional=1)


def test_attention_with_narrower_values_and_a_bias():
    fed = {"input": floats(2, 3, 6), "attention_bias": floats(1, 2, 3, 3)}
    compare(ATTENTION, fed, {"weights": floats(6, 20)}, num_heads=2, qkv_hidden_sizes=[8, 8, 4])


def test_refusals_of_attention():
    def refuses(message, more=None, **options):
        refused(message, ATTENTION, {"input": floats(2, 3, 6)} | (more or {}), PROJECTION, **options)

    refuses("'num_heads' is missing")
    refuses("num_heads must be at least 1", num_heads=0)
    refuses("cannot divide 16 features among 3 heads", num_heads=3)
    refuses("do_rotary 1 is not supported", num_heads=2, do_rotary=1)
    refuses("past_present_share_buffer 1 is not supported", num_heads=2, past_present_share_buffer=1)
    refuses("the input 'past_sequence_length' is not", {"past_sequence_length": np.int32(0)}, num_heads=2)
    refuses("qkv_hidden_sizes must be", num_heads=2, qkv_hidden_sizes=[8, 16, 24])
    refuses("must have one size", num_heads=2, qkv_hidden_sizes=[8, 8, 32], outputs="y present")
    refuses("mask_index must have 1 or 2 or 3 axes", {"mask_index": mask(2, 1, 3, 3)}, num_heads=2)
    refuses(r"mask_index has the shape \[2, 4\]", {"mask_index": mask(2, 4)}, num_heads=2)
    refuses(r"mask_index must have the shape \[2\]", {"mask_index": mask(3)}, num_heads=2)
    refuses("past must have the shape", {"past": floats(2, 2, 2, 4, 7)}, num_heads=2)


# MultiHeadAttention.


def projected(batch, queries, keys, width=16, value_width=16):
    return {
        "query": floats(batch, queries, width),
        "key": floats(batch, keys, width, seed=1),
        "value": floats(batch, keys, value_width, seed=2),
    }


def test_cross_attention_with_every_bias():
    fed = projected(2, 9, 11, value_width=20)
    fed |= {"key_padding_mask": mask(2, 11), "attention_bias": floats(2, 1, 9, 11)}
    fed["attention_bias"][:, :, 0, 1:] = -np.inf
    assert_is_one_kernel(MULTI_HEAD, fed, {"bias": floats(52)}, num_heads=2)


def test_a_cache_that_grows():
    def feed(steps, past):
        caches = {"past_key": floats(2, 2, past, 8), "past_value": floats(2, 2, past, 8, seed=1)}
        return projected(2, steps, steps) | caches

    dynamic = dict.fromkeys(projected(1, 1, 1), (2, "S", 16))
    dynamic |= dict.fromkeys(["past_key", "past_value"], (2, 2, "P", 8))
    options = {"outputs": WITH_CACHE, "num_heads": 2, "unidirectional": 1}
    compare(MULTI_HEAD, feed(3, 2), also=[feed(1, 5), feed(4, 0)], dynamic=dynamic, **options)


def test_keys_that_are_split_by_head_get_no_bias():
    fed = {"query": 30 * floats(2, 3, 16), "key": floats(2, 2, 5, 8), "value": floats(2, 2, 5, 8, seed=1)}
    compare(MULTI_HEAD, fed, {"bias": floats(48)}, num_heads=2)


def test_packed_inputs_mean_the_same_as_separate_ones():
    """ONNX Runtime takes them only on a GPU."""
    fed = projected(2, 3, 3)
    expected = onnx_runtime(one_node(MULTI_HEAD, fed, num_heads=2), fed)
    packed = np.stack([x.reshape(2, 3, 2, 8) for x in fed.values()], 3)
    for feed in ({"query": packed}, {"query": fed["query"], "key": packed[:, :, :, 1:]}):
        assert_close(ng.compile(one_node(MULTI_HEAD, feed, num_heads=2))(**feed), expected)


def test_refusals_of_multi_head_attention():
    def refuses(message, more=None, **options):
        refused(message, MULTI_HEAD, projected(2, 3, 5) | (more or {}), num_heads=2, **options)

    refuses("the output 'qk' is not supported", outputs="y _ _ qk")
    refuses("the input 'cache_indirection' is not supported", {"cache_indirection": mask(2, 1, 5)})
    refuses("as many new keys as queries", unidirectional=1)
    refuses("the key's batch, heads or size", {"key": floats(2, 5, 8)})
    refuses("the value's batch, heads or steps", {"value": floats(2, 4, 16)})
    refuses("all of past_key, past_value, or none", {"past_key": floats(2, 2, 1, 8)})
    refuses("attention_bias has the shape", {"attention_bias": floats(1, 3, 3, 5)})


# GroupQueryAttention, with 4 heads of 16 features, which share 2 heads of keys.

HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": WITH_CACHE}


def step(lengths, steps, cached=None, total=None):
    """Return the inputs for some new steps, after which the sequences have these lengths."""
    batch = len(lengths)
    fed = projected(batch, steps, steps, 32, 32) | {"query": floats(batch, steps, 64)}
    fed |= {"seqlens_k": np.int32(lengths) - 1, "total_sequence_length": np.int32(total or max(lengths))}
    if cached is not None:
        fed |= {"past_key": floats(batch, 2, cached, 16), "past_value": floats(batch, 2, cached, 16, seed=1)}
    return fed


def test_one_program_serves_prompts_and_later_steps():
    dynamic = {"query": ("B", "S", 64), "key": ("B", "S", 32), "value": ("B", "S", 32), "seqlens_k": ("B",)}
    dynamic |= dict.fromkeys(["past_key", "past_value"], ("B", 2, "P", 16))
    later = [
        step([10, 7], steps=1, cached=9),
        step([8], steps=3, cached=5),
        step([4, 6], steps=1, cached=12),
        step([3, 2], steps=3, cached=12),
    ]
    prompt = step([9, 6], steps=9, cached=0)
    assert_is_one_kernel(GROUPED, prompt, TABLES, also=later, dynamic=dynamic, do_rotary=1, **HEADS)


def test_lengths_that_come_from_an_attention_mask():
    """Exporters of language models compute both lengths so."""

    def feed(*arguments, **options):
        fed = step(*arguments, **options)
        is_token = np.arange(fed.pop("total_sequence_length")) <= fed.pop("seqlens_k")[:, None]
        return fed | {"mask": np.int32(is_token)}

    dynamic = dict.fromkeys(["past_key", "past_value"], (2, 2, "P", 16))
    proto = one_node(GROUPED, step([3, 2], steps=1, cached=2), dynamic=dynamic, **HEADS)
    lengths = parsed("""
        lengths (int32[2, T] mask) => (seqlens_k, total_sequence_length)
        <int64[1] axes = {1}, int32 one = {1}> {
            counts = ReduceSum(mask, axes)
            seqlens_k = Sub(counts, one)
            total = Shape<start = 1>(mask)
            total_sequence_length = Cast<to = 6>(total)
        }
    """).graph
    del proto.graph.input[3:5]
    lengths.ClearField("output")
    proto.graph.MergeFrom(lengths)
    compiled = ng.compile(proto)
    for fed in (feed([3, 2], steps=1, cached=2), feed([4, 7], steps=1, cached=6)):
        assert_close(compiled(**fed), onnx_runtime(proto, fed))
    assert compiled.stats.compilations == 1


def test_a_window_leaves_some_padding_with_no_keys():
    compare(GROUPED, step([6, 2], steps=6), local_window_size=3, **HEADS)
    compare(GROUPED, step([8], steps=2, cached=6), local_window_size=3, **HEADS)


def test_a_soft_cap_comes_before_the_bias():
    fed = step([5], steps=2, cached=7) | {"attention_bias": 3 * floats(1, 4, 2, 5)}
    compare(GROUPED, fed, softcap=1.5, scale=2.0, **HEADS)


def test_sinks():
    assert_is_one_kernel(GROUPED, step([9], steps=9), {"head_sink": np.float32([0, 3, -50, 50])}, **HEADS)
    compare(GROUPED, step([3, 2], steps=3), smooth_softmax=1, causal=0, **HEADS)


def test_packed_inputs_with_interleaved_rotation_at_given_positions():
    def packed(fed):
        parts = [fed.pop(name) for name in ("query", "key", "value")]
        positions = np.random.default_rng(0).integers(0, 12, parts[0].shape[:2])
        return fed | {"query": np.concatenate(parts, -1), "position_ids": positions}

    prompt = packed(step([8], steps=8, cached=12))
    later = packed(step([11], steps=8, cached=12))
    assert_is_one_kernel(GROUPED, prompt, TABLES, also=[later], do_rotary=1, rotary_interleaved=1, **HEADS)


def test_refusals_of_group_query_attention():
    def refuses(message, more=None, **options):
        refused(message, GROUPED, step([3], steps=1, cached=2) | (more or {}), **HEADS | options)

    refuses("must be a multiple of kv_num_heads", kv_num_heads=3)
    refuses("k_quant_type 'PER_TENSOR' is not supported", k_quant_type="PER_TENSOR")
    refuses("sliding_window_cache 1 is not supported", sliding_window_cache=1)
    refuses("the input 'q_norm_weight' is not supported", {"q_norm_weight": floats(16)})
    refuses("the input 'query_seqlens' is not supported", {"query_seqlens": np.int32([1])})
    refuses("local_window_size is 2", local_window_size=2, causal=0)
    refuses("softcap cannot be negative", softcap=-1.0)
    refuses("cos_cache is missing", do_rotary=1)
    refuses("key must have the shape", {"key": floats(1, 1, 16)})


def test_lengths_that_do_not_fit_the_cache_fail_the_call():
    compiled = ng.compile(one_node(GROUPED, step([3], steps=1, cached=2), **HEADS))
    for length, total, message in [(4, 3, "seqlens_k must"), (0, 3, "seqlens_k must"), (4, 4, "2 cached")]:
        with pytest.raises(ng.NGraphError, match=message):
            compiled(**step([length], steps=1, cached=2, total=total))


# RotaryEmbedding.


@pytest.mark.parametrize(
    "shape, positions, attributes",
    [
        ((2, 3, 32), [[4, 0, 19], [1, 1, 7]], {}),
        ((2, 3, 40), [17], {"num_heads": 2, "rotary_embedding_dim": 16, "interleaved": 1}),
        ((1, 2, 3, 20), [[4, 0, 19]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(shape, positions, attributes):
    fed = {"input": floats(*shape), "position_ids": positions}
    compare(ROTARY, fed, TABLES, dynamic={"input": (*shape[:-2], "S", shape[-1])}, **attributes)


def test_refusals_of_rotary_embedding():
    fed = {"input": floats(1, 2, 32), "position_ids": [0]}
    refused("scale 2.0 is not supported", ROTARY, fed, TABLES, scale=2.0)
    refused("is_packed_batching 1 is not supported", ROTARY, fed, TABLES, is_packed_batching=1)
    refused("needs num_heads", ROTARY, fed, TABLES, rotary_embedding_dim=16)
    refused("must be half of the 32 features", ROTARY, fed, TABLES, num_heads=1)
    fails("out of range", ROTARY, fed | {"position_ids": [19]}, TABLES)
    fails("out of range", ROTARY, fed | {"position_ids": [[0, -1]]}, TABLES)
