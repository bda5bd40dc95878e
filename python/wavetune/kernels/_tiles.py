"""What the dense and the grouped GEMM share."""

import triton
import triton.language as tl

# BLOCK_M, BLOCK_N, BLOCK_K and warps, with the stages to try. Those with two stages are for GPUs
# with 64 KB of shared memory.
_TILES = {
    (16, 32, 128, 4): (3, 5),
    (16, 32, 256, 4): (4,),
    (16, 64, 64, 4): (3, 5),
    (16, 64, 128, 4): (2, 3, 5),
    (16, 128, 64, 4): (2, 4),
    (16, 128, 128, 4): (4,),
    (32, 32, 128, 4): (2, 5),
    (32, 64, 64, 4): (2, 4),
    (32, 64, 128, 4): (4,),
    (32, 128, 64, 4): (2, 4),
    (64, 32, 64, 4): (3, 5),
    (64, 32, 128, 4): (3, 5),
    (64, 64, 64, 4): (2, 3, 4, 5),
    (64, 64, 128, 4): (3, 5),
    (64, 128, 64, 4): (2, 3, 4),
    (64, 128, 64, 8): (5,),
    (64, 128, 128, 8): (4,),
    (64, 256, 64, 4): (4, 5),
    (128, 64, 64, 4): (2, 3),
    (128, 64, 64, 8): (5,),
    (128, 128, 32, 4): (2, 4),
    (128, 128, 64, 8): (2, 3, 5),
    (128, 256, 32, 8): (2,),
    (128, 256, 64, 8): (3, 4),
    (256, 128, 64, 8): (3, 4),
}
CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
    for (m, n, k, warps), depths in _TILES.items()
    for stages in depths
]


@triton.jit
def tile_place(block: tl.tensor, m_tiles: tl.tensor, n_tiles: tl.tensor) -> tuple[tl.tensor, ...]:
    """Walks bands of 8 row tiles, so that neighbours in time share their inputs in L2."""
    first_m = block // (8 * n_tiles) * 8
    height = tl.minimum(m_tiles - first_m, 8)
    within = block % (8 * n_tiles)
    return first_m + within % height, within // height


@triton.jit
def tile_product(
    a_rows: tl.tensor,
    b_rows: tl.tensor,
    a_valid: tl.tensor,
    b_valid: tl.tensor,
    k: tl.tensor,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """Each row of A times each row of B, from pointers to the rows' starts."""
    depth = tl.arange(0, BLOCK_K)
    a = a_rows[:, None] + depth[None, :]
    b = b_rows[None, :] + depth[:, None]
    sums = tl.zeros((a_rows.shape[0], b_rows.shape[0]), tl.float32)
    for done in range(0, k, BLOCK_K):
        left = depth < k - done
        a_tile = tl.load(a, a_valid[:, None] & left[None, :], 0.0)
        b_tile = tl.load(b, b_valid[None, :] & left[:, None], 0.0)
        sums = tl.dot(a_tile, b_tile, sums)
        a += BLOCK_K
        b += BLOCK_K
    return sums
