"""Scores tables of the built-in grouped GEMM or attention beside PyTorch's kernels.

The shapes, the data and the timing are the contest's (contest.hpp); this file supplies the peers.
"""

import argparse
import ctypes
import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

Peer = Callable[[Sequence[int], Sequence[int]], object]

_RUN = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_size_t,
    ctypes.POINTER(ctypes.c_int64),
    ctypes.c_size_t,
    ctypes.POINTER(ctypes.c_void_p),
    ctypes.c_void_p,
)


def tensor_at(address: int, *sides: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """A view of the contest's memory."""
    layout = {
        "shape": (math.prod(sides) * dtype.itemsize,),
        "typestr": "|u1",
        "data": (address, False),
        "version": 2,
    }
    raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda")
    return raw.view(dtype).view(sides)


def grouped_mm(shape: Sequence[int], buffers: Sequence[int]) -> None:
    *rows, n, k = shape
    a = tensor_at(buffers[0], sum(rows), k)
    b = tensor_at(buffers[1], len(rows), n, k)
    torch._grouped_mm(a, b.mT, offs=tensor_at(buffers[3], len(rows), dtype=torch.int32))


def attention_operands(shape: Sequence[int], buffers: Sequence[int]) -> list[torch.Tensor]:
    batch, heads, kv_heads, q_len, kv_len, head_dim, _ = shape
    return [
        tensor_at(buffers[0], batch, heads, q_len, head_dim),
        *(tensor_at(buffers[i], batch, kv_heads, kv_len, head_dim) for i in (1, 2)),
    ]


def flash(shape: Sequence[int], buffers: Sequence[int]) -> None:
    # Called directly, its mask is aligned to the last key, as ours is.
    operands = attention_operands(shape, buffers)
    torch.ops.aten._scaled_dot_product_flash_attention(*operands, is_causal=bool(shape[-1]))


def cudnn(shape: Sequence[int], buffers: Sequence[int]) -> None:
    *_, q_len, kv_len, _, causal = shape
    masked = bool(causal) and q_len > 1
    # PyTorch can ask cuDNN only for a mask that is aligned to the first key.
    if masked and q_len != kv_len:
        return
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        operands = attention_operands(shape, buffers)
        scaled_dot_product_attention(*operands, is_causal=masked, enable_gqa=True)


PEERS: dict[str, list[Peer]] = {"grouped_gemm": [grouped_mm], "attention": [cudnn, flash]}


def c_strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="libwavetune_contest.so")
    parser.add_argument("recording", type=Path, help="what the tuner measured")
    parser.add_argument("entries", nargs="+", metavar="TABLE=OUTPUT.csv")
    parser.add_argument("--shapes", type=int, default=160)
    options = parser.parse_args()
    if not all("=" in entry for entry in options.entries):
        parser.error("each table needs its output, as in TABLE=OUTPUT.csv")
    tables, outputs = zip(*(entry.split("=", 1) for entry in options.entries), strict=True)
    peers = PEERS[json.loads(Path(tables[0]).read_text())["family"]]

    def run(
        peer: int, shape: Sequence[int], length: int, buffers: Sequence[int], stream: int | None
    ) -> int:
        try:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else None):
                peers[peer](shape[:length], buffers[:4])
        except Exception:
            traceback.print_exc()
            return 1
        return 0

    torch.empty(1, device="cuda")
    status: int = ctypes.CDLL(options.library).wavetune_score(
        c_strings(tables),
        c_strings(outputs),
        ctypes.c_size_t(len(tables)),
        os.fsencode(options.recording),
        ctypes.c_size_t(options.shapes),
        c_strings([peer.__name__ for peer in peers]),
        ctypes.c_size_t(len(peers)),
        _RUN(run),
    )
    return status


if __name__ == "__main__":
    sys.exit(main())
