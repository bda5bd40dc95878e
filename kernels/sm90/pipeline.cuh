// A ring of shared memory stages that one producer fills and consumer warps drain.
#pragma once

#include "sm90/barrier.cuh"

namespace sm90 {

/// One thread's position in the ring. `Blocks` is the number of blocks that multicast into each
/// other's stages: a stage is refilled only when the consumers of all of them have released it.
/// `LanesRead` says that each lane of a consumer reads the stages itself, beside the tensor cores.
template <int Stages, int Blocks, bool LanesRead = false>
class Pipeline {
 public:
  /// `barriers` points at room for 2 * Stages barriers.
  __device__ explicit Pipeline(SharedAddress barriers) : barriers_(barriers) {}

  /// Called by one thread, before a block-wide (with multicast, cluster-wide) barrier. Spreading
  /// this over lanes is slower: they take turns, with a fence each. `gatherers` is the number of
  /// threads that also fill each stage, by `copy_piece`.
  __device__ void init(int consumer_warps, int gatherers = 0) const {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      full(stage).init(1 + gatherers);
      empty(stage).init(consumer_warps * (Blocks + (LanesRead ? kWarpThreads - 1 : 0)));
    }
  }

  __device__ int stage() const { return stage_; }

  __device__ void advance() {
    if (++stage_ == Stages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  /// The same position in the ring whose barriers lie `rings` rings after this one's.
  __device__ Pipeline later_ring(int rings) const {
    Pipeline later = *this;
    later.barriers_ += rings * 2 * Stages * Barrier::kBytes;
    return later;
  }

  /// Consumer: passes over stages that are another consumer's.
  __device__ void skip(u32 stages) {
    const u32 laps = (stage_ + stages) / Stages;
    stage_ = static_cast<int>(stage_ + stages - laps * Stages);
    parity_ ^= laps & 1;
  }

  /// Producer: orders the consumers' last reads of this stage before the copies that refill it.
  /// Returns the barrier on which those copies must complete.
  __device__ Barrier acquire(int bytes) const {
    wait_emptied();
    return announce(bytes);
  }

  /// The two halves of `acquire`. What the producer stores between them, consumers see with the
  /// stage.
  __device__ void wait_emptied() const { empty(stage_).wait(parity_ ^ 1); }
  __device__ Barrier announce(int bytes) const {
    full(stage_).arrive_expecting(bytes);
    return full(stage_);
  }

  /// Producer: what `announce` returned for this stage.
  __device__ Barrier filled() const { return full(stage_); }

  /// Gatherer: arrives at the stage once the pieces that this thread has asked for have landed.
  __device__ void arrive_after_pieces() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full(stage_).address)
                 : "memory");
  }

  /// Producer: keeps this block alive until other blocks have made their last arrival in it.
  __device__ void drain() {
    for (int i = 0; i < Stages; ++i) {
      wait_emptied();
      advance();
    }
  }

  /// Consumer: orders the copies into this stage before reads of it.
  __device__ void wait_filled() const { full(stage_).wait(parity_); }

  /// Consumer: the same in two steps, of which the first does not block.
  __device__ bool is_filled() const { return full(stage_).has_ended(parity_); }
  __device__ void wait_filled_unless(bool filled) const {
    full(stage_).wait_unless(filled, parity_);
  }

  /// Consumer, whole warp: a copy of what the producer stored with the current stage. It is read by
  /// the one lane that releases the stage to this block, as a release orders only its own thread.
  template <typename T>
  __device__ static T read(const T& stored) {
    const int reader = static_cast<int>(blockIdx.x % Blocks);
    u32 words[sizeof(T) / 4];
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 4; ++i) {
      words[i] = load_shared_if(lane_index() == reader, shared_address(&stored) + i * 4);
    }
#pragma unroll
    for (u32& word : words) word = __shfl_sync(kAllLanes, word, reader);
    T copy;
    memcpy(&copy, words, sizeof(T));
    return copy;
  }

  /// Consumer, whole warp: this warp reads `stage` no more.
  __device__ void release(int stage) const {
    if constexpr (LanesRead) {
      empty(stage).arrive_if(true);
      const auto own = static_cast<int>(blockIdx.x % Blocks);
      if (lane_index() < Blocks && lane_index() != own) empty(stage).arrive_in_block(lane_index());
    } else if constexpr (Blocks == 1) {
      empty(stage).arrive_if(lane_index() == 0);
    } else {
      if (lane_index() < Blocks) empty(stage).arrive_in_block(lane_index());
    }
  }

  /// Consumer, whole warp: releases the current stage and goes on to the next.
  __device__ void finish_stage() {
    release(stage_);
    advance();
  }

 private:
  __device__ Barrier full(int stage) const { return {barriers_ + stage * Barrier::kBytes}; }
  __device__ Barrier empty(int stage) const { return full(Stages + stage); }

  SharedAddress barriers_;
  int stage_ = 0;
  u32 parity_ = 0;
};

}  // namespace sm90
