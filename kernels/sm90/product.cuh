// The main loop of a matrix product: a consumer warpgroup multiplies the stages of a ring.
#pragma once

#include "sm90/copy.cuh"
#include "sm90/sizes.hpp"
#include "sm90/wgmma.cuh"

namespace sm90 {

/// Ping-pong: two consumer warpgroups take whole tiles in turn, so that one stores its tile while
/// the other multiplies. A turn ends when the tile's last multiplication has been started.
struct Turn {
  int warpgroup;

  __device__ void take() const { of(warpgroup).sync(); }
  __device__ void pass() const { of(warpgroup ^ 1).arrive(); }

 private:
  __device__ static NamedBarrier<2 * kWarpgroupThreads> of(int taker) {
    return {kFirstFreeBarrier + taker};
  }
};

/// Overwrites the first `Used` columns of `sums` with the product over `steps` stages, each of
/// `Boxes` boxes of `BoxBytes`. `rows` and `columns` are the operands in the first box of stage 0.
/// `gathered` says that threads fill a part of each stage, and `all_started()` is called once the
/// last multiplication is under way.
///
/// A write to the sums that a branch around this loop leads to makes the assembler serialise the
/// multiplications, so there is always at least one step.
template <Element Type, int Used, int Boxes, int BoxBytes, int Width, int Slabs, typename Ring,
          typename Callback>
__device__ inline void multiply_tile(Accumulator<Width> (&sums)[Slabs], OperandTile rows,
                                     OperandTile columns, Ring& ring, int steps, bool gathered,
                                     const Callback& all_started) {
#pragma unroll
  for (auto& slab : sums) slab.template define<Used>();
  int previous = 0;
  int step = 0;
#pragma unroll 1
  do {
    const OperandTile stage_rows = rows.plus_bytes(ring.stage() * Boxes * BoxBytes);
    const OperandTile stage_columns = columns.plus_bytes(ring.stage() * Boxes * BoxBytes);
    ring.wait_filled();
    if (gathered) fence_for_copy_engine();
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < Boxes * kBoxK; k += 16) {
      const int offset = k / kBoxK * BoxBytes + k % kBoxK * 2;
#pragma unroll
      for (int slab = 0; slab < Slabs; ++slab) {
        sums[slab].template multiply<Type, Used>(
            stage_rows.plus_bytes(offset + slab * kSlabRows * kBoxRowBytes),
            stage_columns.plus_bytes(offset), k > 0 || step > 0 ? 1 : 0);
      }
    }
    wgmma_commit();
    // One group stays in flight, so the tensor cores never wait for this loop.
    wgmma_wait<1>();
    if (step > 0) ring.release(previous);
    previous = ring.stage();
    ring.advance();
  } while (++step < steps);
  all_started();
  wgmma_wait<0>();
#pragma unroll
  for (auto& slab : sums) slab.template pin<Used>();
  ring.release(previous);
}

}  // namespace sm90
