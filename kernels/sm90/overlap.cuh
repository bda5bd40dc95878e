// Programmatic dependent launch: a kernel starts while the one before it in the stream still runs.
#pragma once

namespace sm90 {

/// Blocks until the kernel before has ended and its writes are visible. A kernel whose Program sets
/// `overlaps_previous` calls this before it touches memory that earlier kernels use.
__device__ inline void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// The next kernel may start once a thread of each block has called this, or the block has ended.
__device__ inline void let_next_kernel_start() {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

}  // namespace sm90
