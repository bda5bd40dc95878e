"""A platform for vLLM that chooses kernels as an H100 does, but keeps its tensors on the CPU.

vLLM finds it through the entry point in cpu_platform.dist-info.
"""

import functools
import sys
import types

import torch

QUESTIONS = "scaled_mm_supports_fp8", "scaled_mm_supports_block_fp8", "group_gemm_supported"


@functools.cache
def register():
    for compiled in "_C_stable_libtorch", "vllm_flash_attn._vllm_fa3_C":
        sys.modules[f"vllm.{compiled}"] = types.ModuleType(compiled)
    # Modules ask these as they are imported, and layers look up kernels that they never call here.
    for name in QUESTIONS:
        torch.library.define(f"_C::cutlass_{name}", "(int capability) -> bool")
        torch.library.impl(f"_C::cutlass_{name}", "default", lambda capability: True)
    for name in "silu_and_mul", "gelu_tanh_and_mul":
        torch.library.define(f"_C::{name}", "(Tensor! out, Tensor x) -> ()")

    from vllm.platforms.cuda import CudaPlatformBase
    from vllm.platforms.interface import DeviceCapability, Platform

    class CpuAsHopper(CudaPlatformBase):
        device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"

        get_device_capability = staticmethod(lambda device_id=0: DeviceCapability(9, 0))
        get_device_name = staticmethod(lambda device_id=0: "NVIDIA H100 80GB HBM3")
        get_device_total_memory = staticmethod(lambda device_id=0: 80 << 30)
        device_count = staticmethod(lambda: 2)
        is_pin_memory_available = staticmethod(lambda: False)
        use_custom_op_collectives = staticmethod(lambda: False)
        get_default_ir_op_priority = staticmethod(Platform.get_default_ir_op_priority)
        import_kernels = staticmethod(lambda: None)

        @staticmethod
        def get_device_communicator_cls():
            module = "vllm.distributed.device_communicators.base_device_communicator"
            return f"{module}.DeviceCommunicatorBase"

    globals()["CpuAsHopper"] = CpuAsHopper
    return "cpu_platform.CpuAsHopper"
