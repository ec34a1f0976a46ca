"""A call or more of each ttnn op that has a golden function, on torch tensors."""

import torch
import ttnn

random = torch.Generator().manual_seed(0)
CASES = []


def case(names, *args, **options):
    CASES.extend((name, args, options) for name in names.split())


def randn(*shape):
    """Values that bfloat16 holds, since some ops give that type whatever they get."""
    return torch.randn(shape, generator=random).bfloat16().float()


def integers(values):
    return torch.tensor(values, dtype=torch.int32)


X, Y, Z = 2 * randn(3, 2, 3, 4, 6)
UNIT, POSITIVE = X.tanh() * 0.99, X.abs() + 0.25
SPECIAL = torch.tensor([[0, -0.0, -1.5, 2.5, torch.inf, -torch.inf, torch.nan, 1]])
SPARSE = X.round().clamp(-1, 1)
A, B = integers([[[-12, 7, 0, 18, 100, -9]], [[18, -2, 3, 18, 7, 6]]])

# On single elements.
case("abs sign square reciprocal exp exp2 expm1 erf erfc floor ceil trunc round frac neg", X)
case("sin cos sinh cosh tanh atan asinh deg2rad rad2deg identity cbrt i0 i1 relu relu6 silu", X)
case("swish gelu sigmoid sigmoid_accurate log_sigmoid mish hardmish hardsigmoid hardswish", X)
case("hardtanh hardshrink softshrink tanhshrink softsign softplus elu celu selu xielu", X)
case("glu reglu geglu swiglu alt_complex_rotate90 normalize_hw normalize_global var_hw std_hw", X)
case("tan asin acos atanh erfinv", UNIT)
case("sqrt rsqrt log log2 log10 log1p", POSITIVE)
case("acosh multigammaln", POSITIVE + 1.5)
case("lgamma digamma", X + 1 / 512)
case("isnan isinf isposinf isneginf isfinite signbit eqz nez gtz gez ltz lez", SPECIAL)
case("logical_not logical_not_", SPARSE)
case("bitwise_not plus_one", A)
case("plus_one", A, skip_negative_entries=True)
case("fill leaky_relu relu_max relu_min softcap rdiv rpow", X, 1.5)
case("heaviside", SPARSE, 0.25)
case("polygamma", POSITIVE, 3)
case("threshold", X, 0.5, -3.0)
case("clip clamp", X, -0.5, 1.0)
case("logit", UNIT, eps=0.125)
case("round", X, decimals=1)
case("gelu geglu", X, variant=ttnn.GeluVariant.Tanh)
case("selu", X, scale=2.0, alpha=0.5)
case("xielu", X, alpha_p=0.25, alpha_n=2.0)
case("polyval", X, [2.0, -1.0, 0.5])
case("bitcast", X, ttnn.int32)
SQUARED = ttnn.UnaryWithParam(ttnn.UnaryOpType.POWER, 2.0)
RELU = ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)
case("unary_chain", X, [RELU, SQUARED, ttnn.UnaryWithParam(ttnn.UnaryOpType.RSUB, 3.0)])

case("add subtract multiply divide div sub mul rsub minimum maximum remainder fmod atan2", X, Y)
case("hypot ldexp logaddexp logaddexp2 bias_gelu squared_difference floor_div nextafter", X, Y[0])
case("add_ subtract_ multiply_ divide_ sub_ mul_ div_ rsub_ ldexp_ logaddexp_ logaddexp2_", X, Y)
case("bias_gelu_ squared_difference_ l1_loss mse_loss outer", X, Y)
case("eq ne lt le gt ge eq_ ne_ lt_ le_ gt_ ge_ div_no_nan isclose", SPARSE, Y.round())
case("logical_and logical_or logical_xor logical_and_ logical_or_ logical_xor_", SPARSE, Y.round())
case("logaddexp hypot nextafter", SPECIAL.expand(8, 8), SPECIAL.T.expand(8, 8))
case("isclose", SPECIAL, SPECIAL.T, rtol=0.7, equal_nan=True)
case("pow xlogy", POSITIVE, Y.abs())
case("add multiply pow maximum fmod remainder prelu div_no_nan", X, 3.0)
case("div_no_nan", X, 0.0)
case("prelu", X, randn(3))
case("add", X, Y, activations=[SQUARED], input_tensor_a_activations=[RELU])
case("bitwise_and bitwise_or bitwise_xor gcd lcm fmod remainder", A, B)
case("bitwise_left_shift bitwise_right_shift logical_left_shift logical_right_shift", A, B.abs())
for rounding in ("floor", "trunc"):
    case("div", X, Y, rounding_mode=rounding)
    case("div", A, B, rounding_mode=rounding)
    case("rdiv", X, 7.0, rounding_mode=rounding)
case("l1_loss mse_loss", X, Y, reduction=ttnn.LossReductionMode.MEAN)
case("bcast", X, Y, ttnn.BcastOpMath.SUB, ttnn.BcastOpDim.H)
case("addalpha subalpha clamped_silu_glu lerp mac", X, Y, 1.5)
case("situ_glu", X, Y, 2.0, 3.0)
case("addcmul addcdiv", X, Y, Z, value=0.5)
case("where snake_beta lerp mac", SPARSE, Y, Z)
case("quantize", X, 0.03, 5)
case("quantize", X, 0.03, 5, dtype=ttnn.int8)
case("quantize", X, POSITIVE[0, :, 0, 0], A[0, :3], axis=1)
case("dequantize", A, 0.25, 3)
case("requantize", A, 0.25, 3, 0.7, -1)
case("complex_tensor", X, Y)
case("real imag angle conj polar abs reciprocal", torch.complex(X, Y))
case("is_real is_imag", torch.complex(SPARSE, Y.round()))

# Along dimensions.
case("sum mean max min prod var std argmax", X, 1, True)
case("sum mean max min var std", X, [0, 3], scalar=0.5)
case("cumsum cumprod softmax softmax_in_place sort", X, 1)
case("cumsum cumprod", X, -1, reverse_order=True)
case("topk", X, 2)
case("ema", X, 0.75)
case("moe", X, randn(1, 1, 1, 6), randn(1, 1, 1, 4), 4)
case("scale_mask_softmax scale_mask_softmax_in_place", X, 0.5, Y[:, :1, :1])
case("scale_causal_mask_hw_dims_softmax_in_place", X, 0.5, Y[:1, :1])

# Creation, storage and movement.
case("zeros ones", [2, 3])
case("full", [2, 3], 1.5)
case("zeros_like ones_like clone reallocate move tilize tilize_with_zero_padding untilize", X)
case("from_device sharded_to_interleaved unsqueeze_to_4D squeeze tril triu", X[:1])
case("composite_example composite_example_multiple_return", X)
case("full_like fill_implicit_tile_padding", X, 1.5)
case("arange", 3, 20, 4)
case("fill_rm", 1, 2, 4, 5, 2, 3, X, 7.0, -1.0)
case("fill_ones_rm", 1, 2, 4, 5, 2, 3, X)
case("typecast to_dtype", X / 3, ttnn.bfloat16)
case("to_layout", X, ttnn.ROW_MAJOR_LAYOUT)
case("to_memory_config interleaved_to_sharded reshard", X, ttnn.L1_HEIGHT_SHARDED_MEMORY_CONFIG)
case("tilize_with_val_padding", X, [2, 3, 32, 32], 0.0)
case("untilize_with_unpadding", X, [0, 1, 3, 4])
case("copy assign", X, Y)
case("reshape view", X, [6, 4, 6])
case("reshape_on_device", X, 1, 6, 6, 4)
case("unsqueeze", X, 1)
case("transpose", X, 1, 3)
case("permute", X, [2, 0, 3, 1])
case("concat stack", [X, Y], 2)
case("concat", [X, Y[..., :4]], 3, groups=2)
case("split chunk repeat_interleave", X, 2, 1)
case("slice", X, [0, 1, 0, 1], [1, 3, 4, 6], [1, 1, 2, 3])
case("narrow", X, 2, 1, 2)
case("pad", X, [(1, 0), (0, 2)], 7.0)
case("repeat", X, [1, 2, 1, 3])
case("expand experimental.broadcast_to", X[:, :1], [2, 5, 4, 6])
case("roll", X, 7)
case("roll", X, [1, -2], [1, 3])
ORDER = Y.argsort(2).int()
case("gather", X, 2, ORDER[:1, :, :3])
case("scatter scatter_add", X, 2, ORDER[:1, :, :3], Z)
case("tosa_gather", X[0], ORDER[0, :, :2, 0])
case("tosa_scatter", X[0], ORDER[0, :, :2, 0], Z[0, :, :2])
case("index_fill", X, 2, integers([3, 1]), 9.0)
case("indexed_fill", integers([[[[2, 0]]]]), X[0], Y[0, :2])
case("nonzero", SPARSE)
case("experimental.slice_write", Y[:1, 1:, :2], X, [1, 0, 1, 0], [2, 2, 4, 6], [1, 1, 2, 1])
BY_HEIGHT = ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.ShardOrientation.ROW_MAJOR
case("interleaved_to_sharded_partial", X, (2, 1), [4, 6], 3, 1, *BY_HEIGHT)
case("sharded_to_interleaved_partial", randn(1, 1, 8, 6), X, 3, 2)
case("fill_cache kv_cache.fill_cache_for_user_", X, Y[:1, :, :2], 1, update_idx=1)
case("update_cache kv_cache.update_cache_for_token_", X, Y[:1], 2, batch_offset=1)
case("experimental.indexed_fused_update_cache", X, Y[:1], Z, X[:1], integers([[5, -1, 0, 8]]))

# Products and norms.
MATRIX, ROW, GAIN = randn(6, 5), randn(1, 5), randn(6)
case("matmul linear", X, MATRIX)
case("linear", X, MATRIX.T, bias=ROW, transpose_b=True, activation="relu")
case("addmm", randn(4, 5), X[0, 0], MATRIX, alpha=2.0, beta=0.5)
case("matmul_batched_weights", X, [MATRIX, -MATRIX])
case("sparse_matmul", X, randn(1, 2, 6, 5), sparsity=SPARSE[:, :, :1, :2])
case("sparse_matmul", X, randn(1, 3, 6, 5), sparsity=SPARSE[..., 0, 0], is_input_a_sparse=True)
case("embedding", integers([[5, 0, 2], [1, 1, 4]]), MATRIX)
case("layer_norm rms_norm", X, weight=GAIN, bias=-GAIN, residual_input_tensor=Y, epsilon=0.5)
case("layer_norm_pre_all_gather rms_norm_pre_all_gather", X, dtype=ttnn.float32)
STATS = 20 + randn(2, 3, 4, 128)
case("layer_norm_post_all_gather rms_norm_post_all_gather", X, STATS, weight=GAIN, epsilon=9.0)
MEAN, VARIANCE, SCALE = randn(3, 1, 3, 1, 1).abs()
case("batch_norm", X, running_mean=MEAN, running_var=VARIANCE, weight=SCALE, bias=MEAN)
case("batch_norm", X, training=True, eps=0.5)
case("group_norm", X, num_groups=2, epsilon=1e-5, weight=GAIN, bias=-GAIN)
case("moreh_sum moreh_mean", X, dim=[1, 3])
case("moreh_norm", X, 3.0, dim=1, keepdim=True)
case("moreh_abs_pow moreh_cumsum moreh_softmax moreh_softmin moreh_logsoftmax", X, 2)
case("moreh_matmul", X, MATRIX.T, transpose_other=True)
case("moreh_bmm", X[0], Y[0].mT)
case("moreh_linear", X, MATRIX.T, bias=ROW)

# Images.
IMAGE = randn(2, 7, 6, 4)
FLAT = IMAGE.reshape(1, 1, -1, 4)
SIZES = {"batch_size": 2, "input_height": 7, "input_width": 6, "in_channels": 4, "out_channels": 6}
for filters, options in [
    (randn(6, 4, 3, 2), {"padding": (1, 2), "conv_config": ttnn.Conv2dConfig(activation=RELU)}),
    (randn(6, 2, 3, 3), {"padding": (0, 1, 2, 0), "stride": (2, 1), "groups": 2}),
    (randn(6, 4, 2, 2), {"dilation": (2, 3), "bias_tensor": randn(1, 1, 1, 6)}),
]:
    operands = {"input_tensor": FLAT, "weight_tensor": filters, "kernel_size": filters.shape[2:]}
    case("conv2d", **operands, **SIZES, **options)
POOLED = FLAT, 2, 7, 6, 4
case("max_pool2d", *POOLED, [3, 2], [2, 2], [1, 1], [1, 2], ceil_mode=True)
case("max_pool2d", *POOLED, [3, 3], [2, 1], [0, 1, 1, 0], [1, 1])
case("max_pool2d", FLAT.round(), *POOLED[1:], [3, 3], [2, 2], [1, 1], [1, 1], return_indices=True)
case("avg_pool2d", *POOLED, [3, 3], [2, 2], [1, 1], True, False, dtype=ttnn.float32)
case("avg_pool2d", *POOLED, [2, 3], [1, 2], [1, 0], divisor_override=4, dtype=ttnn.float32)
case("adaptive_avg_pool2d adaptive_max_pool2d", *POOLED, [3, 4])
case("global_avg_pool2d", IMAGE)
case("upsample", IMAGE, (2, 3))
case("upsample", IMAGE, (1.5, 2.3))
case("upsample", IMAGE, 2, mode="bilinear")
case("grid_sample", IMAGE, randn(2, 3, 5, 2))
case("grid_sample", IMAGE, randn(2, 3, 5, 4), mode="nearest", batch_output_channels=True)
case("rotate", IMAGE, 37.0, fill=2.0)
case("rotate", IMAGE, -100.0, center=(2.0, 3.5), interpolation_mode="bilinear")
case("fold", IMAGE, 2, 3, padding=(1, 0, 0, 0, 0, 4))

# Attention.
Q, (K, V) = randn(2, 4, 8, 6), randn(2, 2, 2, 8, 6)
TOKEN, POSITIONS = randn(1, 2, 4, 6), integers([6, 2])
BLOCKS, PAGES = randn(2, 6, 2, 4, 6), integers([[3, 0, 5], [1, 4, 2]])
case("transformer.scaled_dot_product_attention", Q, K, V, sliding_window_size=3)
case(
    "transformer.scaled_dot_product_attention",
    *(Q, K, V),
    attn_mask=randn(2, 1, 8, 8),
    is_causal=False,
    scale=0.25,
)
case("transformer.scaled_dot_product_attention_decode", TOKEN, K, V, cur_pos=[6, 2])
AT_POSITIONS = {"cur_pos_tensor": POSITIONS}
case("transformer.paged_scaled_dot_product_attention_decode", TOKEN, *BLOCKS, PAGES, **AT_POSITIONS)
case("transformer.chunked_scaled_dot_product_attention", Q, *BLOCKS, PAGES, 4)
case("transformer.joint_scaled_dot_product_attention", K, V, -K, V, K, V, joint_strategy="rear")
case("transformer.ring_distributed_scaled_dot_product_attention", Q, K, V, 2, 1)
case("transformer.flash_mla_prefill", Q, K, 4)
case("transformer.chunked_flash_mla_prefill", Q, BLOCKS[0], 4, PAGES, 4)
case("transformer.flash_multi_latent_attention_decode", TOKEN, K, None, 4, **AT_POSITIONS)
case(
    "transformer.paged_flash_multi_latent_attention_decode",
    *(TOKEN, BLOCKS[0], None, 4, PAGES),
    **AT_POSITIONS,
)
GATES = -randn(2, 4, 8).abs(), randn(2, 4, 8).sigmoid()
case(
    "transformer.chunk_gated_delta_rule transformer.fused_recurrent_gated_delta_rule",
    *(randn(2, 4, 2, 5), randn(2, 4, 2, 5), Q, *GATES),
    initial_state=randn(2, 8, 5, 6),
    output_final_state=True,
    use_qk_l2norm=True,
)
ROWS = randn(2, 5, 24)
case("transformer.split_query_key_value_and_split_heads", ROWS, num_heads=4, num_kv_heads=1)
case("experimental.split_query_key_value_and_split_heads", ROWS, num_heads=2)
case("transformer.concatenate_heads experimental.concatenate_heads", Q)
case(
    "transformer.attention_softmax transformer.attention_softmax_", X, head_size=4, attention_mask=Y
)
case(
    "experimental.create_qkv_heads_from_separate_tensors",
    *(randn(2, 1, 3, 16), randn(2, 1, 5, 16)),
    num_heads=4,
    num_kv_heads=2,
)
case("experimental.rotary_embedding", Q, K[:1, :1], V[:1, :1], 3)
