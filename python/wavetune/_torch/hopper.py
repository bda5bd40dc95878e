"""The ops on the CUDA kernels. Each raises InputError for what they do not take."""

import torch

from wavetune import _core
from wavetune._core import InputError

_IS_FP16 = {torch.bfloat16: False, torch.float16: True}


def _is_fp16(dtype: torch.dtype) -> bool:
    try:
        return _IS_FP16[dtype]
    except KeyError:
        raise InputError(f"the kernels take bfloat16 or float16, not {dtype}") from None


def _fits(tensor: torch.Tensor) -> bool:
    """Whether TMA can follow its strides, which the kernels read as packed where they are 0."""
    *outer, last = tensor.stride()
    return last == 1 and all(stride > 0 and stride % 8 == 0 for stride in outer)


def _activations(tensor: torch.Tensor) -> torch.Tensor:
    if _fits(tensor) and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _require_rows(name: str, weights: torch.Tensor) -> None:
    # Copying weights at each call would cost more than the kernel saves.
    if not _fits(weights):
        raise InputError(f"{name} must have dense rows and strides that are multiples of 8")


class Hopper:
    """For one GPU."""

    def __init__(self, device: int, tuned: bool) -> None:
        self._kernels = _core.Kernels(device, tuned)
        self._device = device
        # A Stream object costs several times as much to get.
        self._stream = torch._C._cuda_getCurrentRawStream

    def warm_up(self, dtype: torch.dtype) -> None:
        self._kernels.warm_up(_is_fp16(dtype))

    def _require_beside(self, tensor: torch.Tensor, dtype: torch.dtype) -> None:
        if tensor.dtype is not dtype or tensor.get_device() != self._device:
            raise InputError("the tensors differ in dtype or device")

    def linear(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        dtype, shape = x.dtype, x.shape
        fp16 = _is_fp16(dtype)
        self._require_beside(weight, dtype)
        weight_shape = weight.shape
        if len(weight_shape) != 2 or not shape or shape[-1] != weight_shape[1] or not shape[-1]:
            raise InputError("weight must be a matrix with rows as long as those of x")
        n, k = weight_shape
        lda = ldb = bias_address = 0
        if not weight.is_contiguous():
            _require_rows("weight", weight)
            ldb = weight.stride(0)
        if not x.is_contiguous():
            x = _activations(x.reshape(-1, k))
            lda = x.stride(0)
        if bias is not None:
            self._require_beside(bias, dtype)
            if bias.shape != (n,) or not bias.is_contiguous():
                raise InputError("bias must be a dense vector with a value for each row of weight")
            bias_address = bias.data_ptr()
        out = x.new_empty((*shape[:-1], n))
        self._kernels.gemm(
            x.data_ptr(), weight.data_ptr(), bias_address, out.data_ptr(),
            x.numel() // k, n, k, lda, ldb, fp16, self._stream(self._device),
        )  # fmt: skip
        return out

    def swiglu(self, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        fp16 = _is_fp16(gate.dtype)
        self._require_beside(up, gate.dtype)
        if gate.shape != up.shape or not (gate.is_contiguous() and up.is_contiguous()):
            raise InputError("gate and up must be contiguous and of one shape")
        out = torch.empty_like(gate)
        self._kernels.swiglu(
            gate.data_ptr(), up.data_ptr(), out.data_ptr(), out.numel(), fp16,
            self._stream(self._device),
        )  # fmt: skip
        return out

    def grouped_mm(self, a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        fp16 = _is_fp16(a.dtype)
        a, ends = _activations(a), ends.int().contiguous()
        self._require_beside(b, a.dtype)
        self._require_beside(ends, torch.int32)
        _require_rows("b", b)
        experts, n, k = b.shape
        out = a.new_empty(len(a), n)
        self._kernels.grouped_gemm(
            a.data_ptr(), b.data_ptr(), ends.data_ptr(), out.data_ptr(), experts, len(a), n, k,
            (a.stride(0), *b.stride()[:2]), fp16, self._stream(self._device),
        )  # fmt: skip
        return out

    def moe(
        self,
        x: torch.Tensor,
        w_gate_up: torch.Tensor,
        w_down: torch.Tensor,
        topk_ids: torch.Tensor,
        topk_weights: torch.Tensor,
    ) -> torch.Tensor:
        fp16 = _is_fp16(x.dtype)
        for matrices in (w_gate_up, w_down):
            self._require_beside(matrices, x.dtype)
            if not matrices.is_contiguous():
                raise InputError("the experts' weights must be contiguous")
        float_weights = topk_weights.dtype is not x.dtype
        x, ids = _activations(x), topk_ids.contiguous()
        weights = (topk_weights.float() if float_weights else topk_weights).contiguous()
        for routing in (ids, weights):
            self._require_beside(routing, routing.dtype)
        sizes = (*ids.shape, *w_down.shape)
        out = x.new_empty(x.shape)
        workspace = x.new_empty(_core.moe_workspace_bytes(sizes), dtype=torch.uint8)
        arrays = [t.data_ptr() for t in (x, w_gate_up, w_down, ids, weights, out, workspace)]
        self._kernels.moe(
            arrays, sizes, x.stride(0), ids.element_size(), float_weights, fp16,
            self._stream(self._device),
        )  # fmt: skip
        return out

    def attention(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        causal: bool,
        scale: float | None,
        key_ranges: torch.Tensor | None,
    ) -> torch.Tensor:
        fp16 = _is_fp16(q.dtype)
        batch, heads, q_len, head_dim = q.shape
        self._require_beside(k, q.dtype)
        self._require_beside(v, q.dtype)
        if v.shape[3] != head_dim:
            raise InputError("v must have the head size of q and k")
        if scale is not None and not scale > 0:
            raise InputError("scale must be above 0")
        ranges = [0, 0]
        if key_ranges is not None:
            key_ranges = key_ranges.int().contiguous()
            self._require_beside(key_ranges, torch.int32)
            ranges = [key_ranges.data_ptr(), key_ranges.data_ptr() + 4 * batch]
        out = q.new_empty(batch, q_len, heads, head_dim).transpose(1, 2)
        tensors = _activations(q), _activations(k), _activations(v), out
        self._kernels.attention(
            [t.data_ptr() for t in tensors] + ranges,
            (batch, heads, k.shape[1], q_len, k.shape[2], head_dim),
            [t.stride()[:3] for t in tensors],
            bool(causal), scale or 0.0, fp16, self._stream(self._device),
        )  # fmt: skip
        return out
