"""The parts of vllm_bench.py."""
