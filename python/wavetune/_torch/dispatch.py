"""Which way a call runs, and the operators that stand for the ops in a compiled graph."""

import re
import sys
import warnings
from typing import Any

import torch

from wavetune._core import InputError
from wavetune._serving import TuningWarning
from wavetune._torch import plain, scales
from wavetune._torch.hopper import Hopper, token_major

_OWN_TYPES = (torch.Tensor, torch.nn.Parameter)
# Its table of code writers is private, so other versions call the operators.
_KNOWN_INDUCTOR = torch.__version__.startswith("2.11.")

_library = torch.library.Library("wavetune", "FRAGMENT")
_tuned = True
_backends: dict[tuple[int, bool], Any] = {}
_warned: set[str] = set()


def set_tuned(tuned: bool) -> None:
    global _tuned
    _tuned = tuned


def backend_of(device: int, tuned: bool | None = None) -> Any:
    """Hopper or Portable."""
    tuned = _tuned if tuned is None else tuned
    backend = _backends.get((device, tuned))
    if backend is None:
        if torch.version.hip is None and torch.cuda.get_device_capability(device) == (9, 0):
            backend = Hopper(device, tuned)
        else:
            from wavetune._torch.portable import Portable

            backend = Portable(device)
        _backends[device, tuned] = backend
    return backend


def warn_once(op: str, reason: str) -> None:
    """Reasons that differ only in their numbers count as one."""
    if torch.compiler.is_compiling():
        return
    key = re.sub(r"0x\w+|\d+", "", op + reason)
    if key not in _warned:
        _warned.add(key)
        warnings.warn(f"WaveTune's {op} falls back to PyTorch: {reason}", TuningWarning, 2)


def _fall_back(op: str, reason: str, arguments: tuple[Any, ...]) -> Any:
    # If PyTorch refuses the arguments too, its error is all that needs saying.
    result = getattr(plain, op)(*arguments)
    warn_once(op, reason)
    return result


def _run(op: str, arguments: tuple[Any, ...]) -> Any:
    first = arguments[0]
    reason = "the tensors are not on a GPU"
    if first.is_cuda:
        try:
            device = first.get_device()
            return getattr(_backends.get((device, _tuned)) or backend_of(device), op)(*arguments)
        except InputError as refusal:
            reason = str(refusal)
    return _fall_back(op, reason, arguments)


def _only_adds_attributes(kind: type) -> bool:
    return issubclass(kind, torch.nn.Parameter) and all(
        getattr(kind, hook) is getattr(torch.nn.Parameter, hook)
        for hook in ("__torch_function__", "__torch_dispatch__")
    )


def obstacle(arguments: tuple[Any, ...]) -> str | None:
    """Why only PyTorch's own operators would do for this call."""
    gradients = torch.is_grad_enabled()
    for argument in arguments:
        if type(argument) not in _OWN_TYPES:
            if argument is None or not isinstance(argument, torch.Tensor):
                continue
            if not _only_adds_attributes(type(argument)):
                return "it takes no subclasses of Tensor that may change what an operator does"
        if gradients and argument.requires_grad:
            return "it has no backward pass; use torch.no_grad() or torch.inference_mode()"
    if torch.is_autocast_enabled() and arguments[0].dtype != torch.get_autocast_dtype("cuda"):
        return "autocast would change the dtype"
    if torch.jit.is_tracing():
        return "torch.jit.trace cannot record a kernel's launch; use torch.compile or torch.export"
    return None


def call(op: str, *arguments: Any) -> Any:
    reason = obstacle(arguments)
    if reason is not None:
        return _fall_back(op, reason, arguments)
    if torch.compiler.is_compiling():
        return getattr(torch.ops.wavetune, op)(*arguments)
    # The dispatcher would cost about as much again as the launch.
    return _run(op, arguments)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    """No operator, as the compiler fuses this itself. A fallback only follows ones that warned."""
    if gate.is_cuda and not torch.compiler.is_compiling() and obstacle((gate, up)) is None:
        try:
            return backend_of(gate.get_device()).swiglu(gate, up)
        except InputError:
            pass
    return plain.swiglu(gate, up)


def _attention_like(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any) -> torch.Tensor:
    batch, heads, q_len, _head_dim = q.shape
    return q.new_empty(batch, q_len, heads, v.shape[3]).transpose(1, 2)


def _write_direct_call(node: Any, _writeline: Any) -> None:
    from torch._inductor.virtualized import V

    node.python_kernel_name += ".direct"
    V.graph.wrapper_code.generate_fallback_kernel(node)


def define(op: str, schema: str, run: Any, empty_result: Any) -> None:
    """`torch.library.custom_op` would wrap each call in checks that cost more than the launch."""
    _library.define(op + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(op, run, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.wavetune, op).default
    defaults = [(each.name, each.default_value) for each in operator._schema.arguments]

    def direct(*arguments: Any, **named: Any) -> Any:
        """Inductor's code calls this and not the operator, to save the dispatcher's time."""
        if named:
            return run(*arguments, *[named.get(*each) for each in defaults[len(arguments) :]])
        return run(*arguments)

    def fake(*arguments: Any) -> Any:
        # Inductor calls this before it writes a call. Importing it any earlier would take a second.
        writers = sys.modules.get("torch._inductor.codegen.custom_extern_kernel_codegen")
        if writers and _KNOWN_INDUCTOR:
            writer = writers.CustomCodegen(python=_write_direct_call)
            writers.CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{operator}"] = writer
        return empty_result(*arguments)

    operator.direct = direct
    torch.library.register_fake(operator, fake, lib=_library)


def _register(op: str, parameters: str, empty_result: Any) -> None:
    def run(*arguments: Any) -> torch.Tensor:
        result = _run(op, arguments)
        if op != "attention":
            return result.contiguous()
        # A compiled graph counts on the strides that it was promised.
        _, heads, q_len, head_dim = result.shape
        if result.stride() == token_major(heads, q_len, head_dim):
            return result
        return result.transpose(1, 2).contiguous().transpose(1, 2)

    define(op, f"({parameters}) -> Tensor", run, empty_result)


_register("linear", "Tensor x, Tensor weight, Tensor? bias", plain.linear)
_register(
    "grouped_mm",
    "Tensor a, Tensor b, Tensor ends",
    lambda a, b, ends: a.new_empty(a.shape[0], b.shape[1]),
)
_register(
    "moe",
    "Tensor x, Tensor w_gate_up, Tensor w_down, Tensor topk_ids, Tensor topk_weights, "
    'Tensor? b_gate_up=None, Tensor? b_down=None, str activation="silu", float alpha=1., '
    "float? limit=None, float up_shift=0., bool interleaved=False",
    lambda x, *_: x.new_empty(x.shape),
)
_register(
    "attention",
    "Tensor q, Tensor k, Tensor v, bool causal, float? scale, Tensor? key_ranges, "
    "Tensor? query_ranges=None",
    _attention_like,
)
_register(
    "fp8_linear",
    "Tensor x, Tensor weight, Tensor? bias, Tensor weight_scale, Tensor? x_scale, "
    "bool powers_of_two, ScalarType dtype",
    lambda x, weight, *rest: x.new_empty(*x.shape[:-1], weight.shape[0], dtype=rest[-1]),
)
_register(
    "fp8_moe",
    "Tensor x, Tensor w_gate_up, Tensor w_down, Tensor topk_ids, Tensor topk_weights, "
    "Tensor? b_gate_up, Tensor? b_down, Tensor gate_up_scale, Tensor down_scale, Tensor? x_scale, "
    "Tensor? gated_scale, bool powers_of_two, ScalarType dtype, str activation, float alpha, "
    "float? limit, float up_shift, bool interleaved",
    lambda x, *rest: x.new_empty(x.shape, dtype=rest[-6]),
)
define(
    "quantize",
    "(Tensor x, int per, bool powers_of_two) -> (Tensor, Tensor)",
    lambda *arguments: _run("quantize", arguments),
    scales.empty_quantized,
)
