"""The vLLM plug-in. vLLM calls `register` in each of its processes."""

import functools
from typing import Any

from wavetune._integrations import settings

KNOWN_VERSIONS = ("0.26", "0.35")
#: vLLM shows only the loggers below its own.
LOGGER = "vllm.wavetune"


def register() -> None:
    ops = settings.selected_ops()
    if not ops:
        return
    import vllm
    from vllm.logger import init_logger

    if not settings.check_version("vLLM", vllm.__version__, KNOWN_VERSIONS, init_logger(LOGGER)):
        return
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    # If another plug-in came first, the report names its class.
    if "attention" in ops and not AttentionBackendEnum.FLASH_ATTN.is_overridden():
        register_backend(AttentionBackendEnum.FLASH_ATTN, f"{__name__}.attention.Backend")
    init_device = WorkerWrapperBase.init_device
    if hasattr(init_device, "attaches_wavetune"):
        return

    # The layers' modules are imported only where a worker runs, as they may open the GPU.
    @functools.wraps(init_device)
    def init_and_attach(wrapper: Any) -> None:
        init_device(wrapper)
        from wavetune._integrations.vllm.worker import attach

        attach(wrapper.worker)

    vars(init_and_attach)["attaches_wavetune"] = True
    WorkerWrapperBase.init_device = init_and_attach
