"""A kernel and a launcher with the engines' interface. The fake GPU does the kernel's work."""

import compiled_extension  # noqa: F401
import triton
import triton.language as tl


@triton.jit
def fused_moe_kernel(
    a_ptr,
    a_desc,
    b_ptr,
    c_ptr,
    a_scale_ptr,
    b_scale_ptr,
    topk_weights_ptr,
    sorted_token_ids_ptr,
    expert_ids_ptr,
    num_tokens_post_padded_ptr,
    N,
    K,
    EM,
    num_valid_tokens,
    group_n: tl.constexpr,
    group_k: tl.constexpr,
    top_k: tl.constexpr,
    c_sorted: tl.constexpr,
    MUL_ROUTED_WEIGHT: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    tl.static_assert(BLOCK_SIZE_K % 16 == 0)


def invoke_fused_moe_kernel(
    A,
    B,
    C,
    A_scale,
    B_scale,
    topk_weights,
    sorted_token_ids,
    expert_ids,
    num_tokens_post_padded,
    mul_routed_weight,
    top_k,
    config,
    block_shape,
    topk_ids=None,
    a_use_tma=False,
    c_sorted=False,
):
    _, n, k = B.shape
    rows = len(sorted_token_ids)
    slots = len(A) * top_k if topk_ids is None else topk_ids.numel()
    grid = (triton.cdiv(rows, config["BLOCK_SIZE_M"]) * triton.cdiv(n, config["BLOCK_SIZE_N"]),)
    data = (A, A if a_use_tma else None, B, C, A_scale, B_scale, topk_weights)
    routing = (sorted_token_ids, expert_ids, num_tokens_post_padded)
    sizes = (n, k, rows, slots, *(block_shape or (0, 0)), top_k)
    fused_moe_kernel[grid](*data, *routing, *sizes, c_sorted, mul_routed_weight, **config)
