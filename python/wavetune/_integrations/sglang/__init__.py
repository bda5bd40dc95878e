"""The SGLang plug-in. SGLang calls `register` in each of its processes."""

import logging
from typing import Any

from wavetune._core import Error
from wavetune._integrations import settings

KNOWN_VERSIONS = ("1.0",)
LOGGER = "sglang.wavetune"
# By then the model is loaded and has its backends, and nothing is compiled or captured yet.
_HOOKED = "sglang.srt.model_executor.model_runner.ModelRunner.init_attention_backends"


def _after_init(_result: None, runner: Any) -> None:
    from wavetune._integrations.sglang.runner import attach

    attach(runner)


def register() -> None:
    try:
        if not settings.selected_ops():
            return
        import sglang

        log = logging.getLogger(LOGGER)
        if not settings.check_version("SGLang", sglang.__version__, KNOWN_VERSIONS, log):
            return
    except Error as error:
        # SGLang would log an Exception, and serve without the plug-in.
        raise SystemExit(str(error)) from None
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(_HOOKED, _after_init, HookType.AFTER)
