"""Runs the FP8 cases through the C++ host code, on the fake driver. Takes that library's path.

The host code checks each call and launches kernels that do nothing. The result is then made here,
from nothing but the call's fields, read as include/wavetune says.
"""

import ctypes
import json
import sys
import warnings
from pathlib import Path

import fp8_cases
import op_cases
import torch

from wavetune import _core
from wavetune._integrations import layers
from wavetune._torch import checks, dispatch, hopper, plain, scales

FP8 = torch.float8_e4m3fn
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
TYPES = {_core.DATA_TYPES[name]: dtype for name, dtype in TYPES.items()}


def array(address, dtype, *shape, strides=()):
    """A stride of 0, or none, means packed."""
    if not address:
        return None
    packed = torch.empty(shape, device="meta").stride()
    strides = [given or own for given, own in zip((*strides, 0, 0, 0), packed, strict=False)]
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def factors(x, name, *shape, block_rows=128):
    *experts, rows, columns = shape
    sides = [(-(rows // -block_rows), scales.blocks(columns)), (rows, 1), (1, 1)][x[f"{name}.per"]]
    axes = *["expert"] * len(experts), "row", "column"
    strides = [x[f"{name}.{axis}_stride"] for axis in axes]
    return array(x[f"{name}.data"], torch.float32, *experts, *sides, strides=strides)


def tokens(x, name, address, stride, rows, columns, weights_per):
    """The activations and their scales."""
    dtype = FP8 if x[f"{name}.done"] else TYPES[x["type"]]
    scale = factors(x, f"{name}.scales", rows, columns, block_rows=1)
    assert scale is not None or x[f"{name}.scales.per"] == min(weights_per, scales.ROW)
    return array(address, dtype, rows, columns, strides=[stride]), scale


def quantize(x):
    shape = x["rows"], x["columns"]
    wide = array(x["x"], TYPES[x["type"]], *shape, strides=[x["ldx"]])
    q, scale = plain.quantize(wide, x["scales.per"], x["powers_of_two"])
    array(x["q"], FP8, *shape).copy_(q)
    factors(x, "scales", *shape, block_rows=1).copy_(scale)


def gemm(x):
    m, n, k, dtype = x["m"], x["n"], x["k"], TYPES[x["type"]]
    if m:
        a, a_scale = tokens(x, "a_quantization", x["a"], x["lda"], m, k, x["b_scales.per"])
        b, bias = array(x["b"], FP8, n, k, strides=[x["ldb"]]), array(x["bias"], dtype, n)
        options = factors(x, "b_scales", n, k), a_scale, x["a_quantization.powers_of_two"], dtype
        array(x["c"], dtype, m, n).copy_(plain.fp8_linear(a, b, bias, *options))


def moe(x):
    count, hidden, dtype = x["tokens"], x["hidden"], TYPES[x["type"]]
    up, down = (x["experts"], 2 * x["width"], hidden), (x["experts"], hidden, x["width"])
    a, a_scale = tokens(x, "x_quantization", x["x"], x["ldx"], count, hidden, x["down_scales.per"])
    _, gated_scale = tokens(x, "gated_quantization", 0, 0, 1, 1, x["down_scales.per"])
    result = plain.fp8_moe(
        a, array(x["w_gate_up"], FP8, *up), array(x["w_down"], FP8, *down),
        array(x["topk_ids"], getattr(torch, f"int{8 * x['id_bytes']}"), count, x["top_k"]),
        array(x["topk_weights"], TYPES[x["weights_type"]], count, x["top_k"]),
        array(x["b_gate_up"], dtype, *up[:2]), array(x["b_down"], dtype, *down[:2]),
        factors(x, "gate_up_scales", *up), factors(x, "down_scales", *down), a_scale, gated_scale,
        x["gated_quantization.powers_of_two"], dtype, checks.ACTIVATIONS[x["gate.activation"]],
        *(x[f"gate.{name}"] for name in ("alpha", "limit", "up_shift")), x["interleaved"],
    )  # fmt: skip
    array(x["out"], dtype, count, hidden).copy_(result)


def bind_and_compute(kernels, name, fields, bind=_core.Kernels.bind):
    launch, compute = bind(kernels, name, fields), globals().get(name, lambda x: None)

    def call(stream, *numbers):
        result = launch(stream, *numbers)
        compute(dict(zip(fields.split(), numbers, strict=True)))
        return result

    return call


def check_ops():
    backend = hopper.Hopper(0, True)
    # The tensors are on the CPU, whose number is -1.
    backend._device = -1
    dispatch._run = lambda op, arguments: getattr(backend, op)(*arguments)
    bf16 = {"dtype": torch.bfloat16}
    for per in "block", "token":
        fp8_cases.check_quantize(per, per == "block", **bf16)
    for per, way in fp8_cases.FORMATS:
        fp8_cases.check_linear(per, way, 30, 264, 400, **bf16)
        fp8_cases.check_moe(per, way, 9, **bf16)
    fp8_cases.check_layouts(**bf16)
    fp8_cases.check_moe("block", "dynamic", 9, op_cases.GATES[-1], **bf16)


def check_tables():
    def has_tables():
        dispatch._backends = {(0, True): hopper.Hopper(0, True)}
        ops = "gemm", "grouped_gemm"
        return [layers.has_fp8_table(op, torch.device("cuda", 0)) for op in ops]

    # The benchmarks time the default rules on the layers that have a table.
    dispatch.set_tuned(False)
    shipped = Path(__file__).parents[2] / "tables"
    before = has_tables()
    assert before == [(shipped / f"{op}_fp8-h100.json").exists() for op in ("gemm", "grouped_gemm")]
    table = json.loads((shipped / "gemm-h100.json").read_text())
    table["op"]["dtype"] = "fp8"
    tile = {"block_m": 128, "block_n": 128, "block_k": 128, "num_stages": 3, "ping_pong": 0}
    table["configs"] = [
        table["configs"][0] | tile | {"group_m": i + 1} for i in range(len(table["configs"]))
    ]
    (_core.cache_folder() / "tables").mkdir(parents=True)
    (_core.cache_folder() / "tables/gemm_fp8-fake-gpu.json").write_text(json.dumps(table))
    assert has_tables() == [True, before[1]]


if __name__ == "__main__":
    warnings.simplefilter("error")
    torch.manual_seed(0)
    ctypes.CDLL(sys.argv[1])
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    _core.Kernels.bind = bind_and_compute
    check_ops()
    check_tables()
