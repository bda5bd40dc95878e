"""The parts of `wavetune.autotune`. None may assume a vendor, a warp size or a profiler."""
