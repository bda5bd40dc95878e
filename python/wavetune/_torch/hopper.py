"""The ops on the CUDA kernels. Each raises InputError for what they do not take."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from wavetune import _core
from wavetune._core import InputError
from wavetune._torch import scales
from wavetune._torch.checks import ACTIVATIONS

_Sizes = tuple[int, ...]

_TYPES = {torch.bfloat16: _core.DATA_TYPES["bf16"], torch.float16: _core.DATA_TYPES["fp16"]}
FP32_CODE = _core.DATA_TYPES["fp32"]
# What compiled graphs allocate with. It takes less than half the time of `new_empty`.
_empty_on_current_device = torch._C._dynamo.guards._empty_strided_cuda
_has_function_mode = torch._C._is_torch_function_mode_enabled
_NOT_BESIDE = "the tensors differ in dtype or device"
_LAYER = "type tokens top_k experts hidden width"
_EXPERTS = (
    f"{_LAYER} x w_gate_up w_down topk_ids topk_weights out workspace workspace_bytes ldx id_bytes "
    "weights_type b_gate_up b_down gate.activation gate.alpha gate.limit gate.up_shift interleaved"
)
PICKED = -1
_STRIDES = " ".join(
    f"{tensor}_strides.{axis}"
    for tensor in ("q", "k", "v", "out")
    for axis in ("batch", "head", "token")
)


def type_code(dtype: torch.dtype) -> int:
    try:
        return _TYPES[dtype]
    except KeyError:
        raise InputError(f"the kernels take bfloat16 or float16, not {dtype}") from None


def _scale_fields(name: str, experts: bool = False) -> str:
    members = ["data", "per", *["expert_stride"] * experts, "row_stride", "column_stride"]
    return " ".join(f"{name}.{member}" for member in members)


def _quantization_fields(name: str) -> str:
    return f"{_scale_fields(f'{name}.scales')} {name}.done {name}.powers_of_two"


@lru_cache(maxsize=1024)
def _strides_fit(strides: _Sizes, element_bytes: int) -> bool:
    *outer, last = strides
    return last == 1 and all(stride > 0 and stride * element_bytes % 16 == 0 for stride in outer)


def _fits(tensor: torch.Tensor) -> bool:
    """Whether TMA can follow its strides, which the kernels read as packed where they are 0."""
    return _strides_fit(tensor.stride(), tensor.element_size())


def _activations(tensor: torch.Tensor) -> torch.Tensor:
    if _fits(tensor) and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def address_of(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _require_rows(name: str, weights: torch.Tensor) -> None:
    # Copying weights at each call would cost more than the kernel saves.
    if not _fits(weights):
        raise InputError(f"{name} must have dense rows and strides that are multiples of 16 bytes")


@lru_cache(maxsize=1024)
def _product(x: _Sizes, weight: _Sizes, gated: bool) -> tuple[int, int, int, _Sizes, _Sizes]:
    """From the operands' shapes: m, n and k, and the result's shape and strides."""
    if len(weight) != 2 or not x or x[-1] != weight[1] or not x[-1]:
        raise InputError("weight must be a matrix with rows as long as those of x")
    *outer, k = x
    shape = *outer, weight[0] // 2 if gated else weight[0]
    strides = [1]
    for size in shape[:0:-1]:
        strides.append(strides[-1] * (size or 1))
    return math.prod(outer), shape[-1], k, shape, tuple(strides[::-1])


def token_major(heads: int, tokens: int, head_dim: int) -> _Sizes:
    """The strides of [batch, heads, tokens, head_dim] with each token's heads side by side."""
    token = (heads or 1) * head_dim
    return (tokens or 1) * token, head_dim, token, 1


class _Fp8Layer(NamedTuple):
    dtype: torch.dtype
    scales: tuple[int, ...]
    configs: tuple[int, int]


class Hopper:
    """For one GPU."""

    def __init__(self, device: int, tuned: bool) -> None:
        _core.use_prebuilt(str(Path(_core.__file__).with_name("prebuilt")))
        self.kernels = _core.Kernels(device, tuned)
        bind = self.kernels.bind
        self._gemm, self._swiglu_gemm = (
            bind(name, "type a b bias c m n k lda ldb") for name in ("gemm", "swiglu_gemm")
        )
        self._swiglu = bind("swiglu", "type gate up out rows columns ld")
        self._grouped = bind(
            "grouped_gemm", "type a b ends c rows experts n k lda b_expert_stride ldb"
        )
        self._workspace_bytes = bind("moe_workspace_bytes", _LAYER)
        self._moe = bind("moe", _EXPERTS)
        self._quantize = bind(
            "quantize", f"type x q rows columns ldx powers_of_two {_scale_fields('scales')}"
        )
        self._gemm_workspace_bytes = bind("gemm_workspace_bytes", "m k")
        self._fp8_gemm = bind(
            "gemm",
            "type a b bias c m n k lda ldb workspace workspace_bytes config "
            f"{_scale_fields('b_scales')} {_quantization_fields('a_quantization')}",
        )
        fp8 = (
            f"{_scale_fields('gate_up_scales', True)} {_scale_fields('down_scales', True)} "
            f"{_quantization_fields('x_quantization')} {_quantization_fields('gated_quantization')}"
        )
        self._fp8_workspace_bytes = bind("moe_workspace_bytes", f"{_LAYER} {fp8}")
        self._fp8_moe = bind("moe", f"{_EXPERTS} {fp8} config down_config")
        self._attention = bind(
            "attention",
            f"type q k v out {_STRIDES} batch heads kv_heads q_len kv_len head_dim causal scale "
            "keys.begin keys.end queries.begin queries.end",
        )
        self._device = device
        # A Stream object costs several times as much to get.
        self._stream = torch._C._cuda_getCurrentRawStream
        self._current_device = torch._C._cuda_getDevice

    def warm_up(self, dtype: torch.dtype, op: str | None = None, **traits: int) -> None:
        code = _core.DATA_TYPES["fp8"] if dtype is scales.FP8 else type_code(dtype)
        self.kernels.warm_up(code, op, traits)

    def _empty(
        self, beside: torch.Tensor, shape: _Sizes, strides: _Sizes, dtype: torch.dtype
    ) -> torch.Tensor:
        if self._current_device() == self._device and not _has_function_mode():
            return _empty_on_current_device(shape, strides, dtype)
        return beside.new_empty_strided(shape, strides, dtype=dtype)

    def _require_beside(self, tensor: torch.Tensor, dtype: torch.dtype) -> None:
        if tensor.dtype is not dtype or tensor.get_device() != self._device:
            raise InputError(_NOT_BESIDE)

    def _bias_address(self, bias: torch.Tensor, n: int, dtype: torch.dtype) -> int:
        if bias.dtype is not dtype or bias.get_device() != self._device:
            raise InputError(_NOT_BESIDE)
        if bias.shape != (n,) or not bias.is_contiguous():
            raise InputError("bias must be a dense vector with a value for each row of weight")
        return bias.data_ptr()  # type: ignore[no-any-return]

    def linear(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, gated: bool = False
    ) -> torch.Tensor:
        """The host's time for this counts, so it makes as few calls as it can."""
        dtype, device = x.dtype, self._device
        code = type_code(dtype)
        if weight.dtype is not dtype or weight.get_device() != device:
            raise InputError(_NOT_BESIDE)
        m, n, k, shape, strides = _product(x.shape, weight.shape, gated)
        lda = ldb = bias_address = 0
        if not weight.is_contiguous():
            _require_rows("weight", weight)
            ldb = weight.stride(0)
        if not x.is_contiguous():
            x = _activations(x.reshape(-1, k))
            lda = x.stride(0)
        if bias is not None:
            bias_address = self._bias_address(bias, weight.shape[0] if gated else n, dtype)
        if gated and weight.shape[0] % 2:
            raise InputError("weight must have as many rows for up as for the gate")
        out = self._empty(x, shape, strides, dtype)
        (self._swiglu_gemm if gated else self._gemm)(
            self._stream(device), code, x.data_ptr(), weight.data_ptr(), bias_address,
            out.data_ptr(), m, n, k, lda, ldb,
        )  # fmt: skip
        return out

    def _scales(self, scale: torch.Tensor, per: int, axes: int = 2) -> tuple[int, ...]:
        """The numbers for `_scale_fields`. The kernels read a stride of 0 as packed."""
        self._require_beside(scale, torch.float32)
        if scale.is_contiguous():
            return scale.data_ptr(), per, *[0] * axes
        strides = scale.stride()
        if any(step == 0 and size > 1 for step, size in zip(strides, scale.shape, strict=True)):
            raise InputError("each scale must lie in a place of its own")
        return scale.data_ptr(), per, *strides, *[0] * (axes - len(strides))

    def _quantization(
        self, scale: torch.Tensor | None, per: int, done: bool, powers_of_two: bool
    ) -> tuple[int, ...]:
        """The numbers for `_quantization_fields`."""
        if scale is None:
            return 0, per, 0, 0, False, powers_of_two
        return *self._scales(scale, per), done, False

    def quantize(
        self, x: torch.Tensor, per: int, powers_of_two: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        code, x = type_code(x.dtype), _activations(x)
        q, scale = scales.empty_quantized(x, per)
        self._quantize(
            self._stream(self._device), code, x.data_ptr(), q.data_ptr(), *x.shape, x.stride(0),
            powers_of_two, *self._scales(scale, per),
        )  # fmt: skip
        return q, scale

    def fp8_linear(
        self,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        weight_scale: torch.Tensor,
        x_scale: torch.Tensor | None,
        powers_of_two: bool,
        dtype: torch.dtype,
        config: int = PICKED,
    ) -> torch.Tensor:
        code, done, (*outer, k) = type_code(dtype), x.dtype is scales.FP8, x.shape
        per = scales.of_weights("weight_scale", weight_scale, weight)
        x_per = scales.of_activations("x_scale", x_scale, x, per)
        self._require_beside(weight, scales.FP8)
        if weight.shape[1:] != (k,) or not k or not (done or x.dtype is dtype):
            raise InputError("x must have rows as long as those of weight, and the result's dtype")
        m, n = x.numel() // k, weight.shape[0]
        lda = ldb = 0
        if not weight.is_contiguous():
            _require_rows("weight", weight)
            ldb = weight.stride(0)
        if not x.is_contiguous():
            x = _activations(x.reshape(m, k))
            lda = x.stride(0)
        if x_scale is not None and len(outer) != 1 and x_per != scales.TENSOR:
            x_scale = x_scale.reshape(m, x_scale.shape[-1])
        out = x.new_empty(*outer, n, dtype=dtype)
        spare = 0 if done else self._gemm_workspace_bytes(0, m, k)
        workspace = None if done else x.new_empty(spare, dtype=torch.uint8)
        self._fp8_gemm(
            self._stream(self._device), code, x.data_ptr(), weight.data_ptr(),
            0 if bias is None else self._bias_address(bias, n, dtype), out.data_ptr(), m, n, k,
            lda, ldb, address_of(workspace), spare, config, *self._scales(weight_scale, per),
            *self._quantization(x_scale, x_per, done, powers_of_two),
        )  # fmt: skip
        return out

    def swiglu_linear(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        return self.linear(x, weight, bias, True)

    def swiglu(self, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        code = type_code(gate.dtype)
        self._require_beside(up, gate.dtype)
        if gate.shape != up.shape:
            raise InputError("gate and up must be of one shape")
        if gate.is_contiguous() and up.is_contiguous():
            sizes = 1, gate.numel(), 0
        elif gate.dim() == 2 and gate.stride() == up.stride() and _fits(gate):
            sizes = *gate.shape, gate.stride(0)
        else:
            raise InputError("gate and up must be contiguous, or dense rows of one stride")
        out = gate.new_empty(gate.shape)
        arrays = gate.data_ptr(), up.data_ptr(), out.data_ptr()
        self._swiglu(self._stream(self._device), code, *arrays, *sizes)
        return out

    def grouped_mm(self, a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        code = type_code(a.dtype)
        a, ends = _activations(a), ends.int().contiguous()
        self._require_beside(b, a.dtype)
        self._require_beside(ends, torch.int32)
        _require_rows("b", b)
        out = a.new_empty(len(a), b.shape[1])
        self._grouped(
            self._stream(self._device), code, a.data_ptr(), b.data_ptr(), ends.data_ptr(),
            out.data_ptr(), len(a), *b.shape, a.stride(0), *b.stride()[:2],
        )  # fmt: skip
        return out

    def moe(
        self,
        x: torch.Tensor,
        w_gate_up: torch.Tensor,
        w_down: torch.Tensor,
        topk_ids: torch.Tensor,
        topk_weights: torch.Tensor,
        b_gate_up: torch.Tensor | None = None,
        b_down: torch.Tensor | None = None,
        activation: str = "silu",
        alpha: float = 1.0,
        limit: float | None = None,
        up_shift: float = 0.0,
        interleaved: bool = False,
        *,
        fp8: _Fp8Layer | None = None,
    ) -> torch.Tensor:
        dtype = x.dtype if fp8 is None else fp8.dtype
        code, matrices = type_code(dtype), dtype if fp8 is None else scales.FP8
        parts = (w_gate_up, matrices), (w_down, matrices), (b_gate_up, dtype), (b_down, dtype)
        for part, wanted in parts:
            if part is not None:
                self._require_beside(part, wanted)
                if not part.is_contiguous():
                    raise InputError("the experts' weights and biases must be contiguous")
        float_weights = topk_weights.dtype is not dtype
        x, ids = _activations(x), topk_ids.contiguous()
        weights = (topk_weights.float() if float_weights else topk_weights).contiguous()
        if ids.get_device() != self._device or weights.get_device() != self._device:
            raise InputError(_NOT_BESIDE)
        layer = (code, *ids.shape, *w_down.shape)
        if fp8 is None:
            run, spare, more = self._moe, self._workspace_bytes(0, *layer), []
        else:
            run, spare = self._fp8_moe, self._fp8_workspace_bytes(0, *layer, *fp8.scales)
            more = [*fp8.scales, *fp8.configs]
        tokens, hidden = x.shape
        out = self._empty(x, (tokens, hidden), (hidden, 1), dtype)
        workspace = self._empty(x, (spare,), (1,), torch.uint8)
        run(
            self._stream(self._device), *layer, x.data_ptr(), w_gate_up.data_ptr(),
            w_down.data_ptr(), ids.data_ptr(), weights.data_ptr(), out.data_ptr(),
            workspace.data_ptr(), spare, x.stride()[0], ids.element_size(),
            FP32_CODE if float_weights else code,
            address_of(b_gate_up), address_of(b_down), ACTIVATIONS.index(activation), float(alpha),
            float(limit or math.inf), float(up_shift), interleaved, *more,
        )  # fmt: skip
        return out

    def fp8_moe(self, *arguments: Any, configs: tuple[int, int] = (PICKED, PICKED)) -> torch.Tensor:
        """The arguments are those of `plain.fp8_moe`."""
        x, w_gate_up, w_down = arguments[:3]
        gate_up_scale, down_scale, x_scale, gated_scale, powers_of_two, dtype = arguments[7:13]
        done = x.dtype is scales.FP8
        if not done:
            self._require_beside(x, dtype)
        first = scales.of_weights("gate_up_scale", gate_up_scale, w_gate_up)
        second = scales.of_weights("down_scale", down_scale, w_down)
        x_per = scales.of_activations("x_scale", x_scale, x, first)
        gated_per = scales.of_wide_activations("gated_scale", gated_scale, second)
        numbers = (
            *self._scales(gate_up_scale, first, 3),
            *self._scales(down_scale, second, 3),
            *self._quantization(x_scale, x_per, done, powers_of_two),
            *self._quantization(gated_scale, gated_per, False, powers_of_two),
        )
        return self.moe(*arguments[:7], *arguments[13:], fp8=_Fp8Layer(dtype, numbers, configs))

    def attention(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        causal: bool,
        scale: float | None,
        key_ranges: torch.Tensor | None,
        query_ranges: torch.Tensor | None = None,
    ) -> torch.Tensor:
        dtype = q.dtype
        code = type_code(dtype)
        batch, heads, q_len, head_dim = q.shape
        _, kv_heads, kv_len, _ = k.shape
        self._require_beside(k, dtype)
        self._require_beside(v, dtype)
        if v.shape[3] != head_dim:
            raise InputError("v must have the head size of q and k")
        if scale is not None and not scale > 0:
            raise InputError("scale must be above 0")
        ranges = [r if r is None else r.int().contiguous() for r in (key_ranges, query_ranges)]
        bounds = []
        for pair in ranges:
            if pair is not None:
                self._require_beside(pair, torch.int32)
            bounds += [0, 0] if pair is None else [pair.data_ptr(), pair.data_ptr() + 4 * batch]
        strides = token_major(heads, q_len, head_dim)
        out = self._empty(q, (batch, heads, q_len, head_dim), strides, dtype)
        if query_ranges is not None:
            # The kernel does not write the queries outside the ranges.
            out.zero_()
        q, k, v = _activations(q), _activations(k), _activations(v)
        self._attention(
            self._stream(self._device), code, q.data_ptr(), k.data_ptr(), v.data_ptr(),
            out.data_ptr(), *q.stride()[:3], *k.stride()[:3], *v.stride()[:3], *strides[:3],
            batch, heads, kv_heads, q_len, kv_len, head_dim, causal, float(scale or 0), *bounds,
        )  # fmt: skip
        return out
