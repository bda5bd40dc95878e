"""Checks of the FP8 ops against float64 on the same quantised inputs, for any device."""

import op_cases
import torch

from wavetune import torch as ops
from wavetune._triton.inputs import Poison

FP8 = torch.float8_e4m3fn
# What the weights' scales are for, and how the activations come.
FORMATS = [
    ("block", "dynamic"), ("block", "powers of two"), ("block", "quantised"),
    ("channel", "dynamic"), ("channel", "static"), ("channel", "quantised"),
    ("tensor", "dynamic"), ("tensor", "static"), ("tensor", "quantised, static"),
]  # fmt: skip
# A tensor core cuts each term of a sum to 13 bits after the first bit of the largest, and the
# kernels move the sum to fp32 after 128 terms. Cuts of both signs mostly cancel, so this share of
# the terms' magnitudes is several times what they reach, and far below a wrong scale's effect.
SUM_ERROR = 2**-11


def spread(scale, shape, rows=1):
    """A float64 factor for each element, from the scales of blocks of `rows` x 128."""
    by_row = scale.double().repeat_interleave(rows, -2)[..., : shape[-2], :]
    return by_row if scale.shape[-1] == 1 else by_row.repeat_interleave(128, -1)[..., : shape[-1]]


def weights(per, *shape, device=None):
    """In FP8, their scales, and the numbers that they stand for."""
    *experts, n, k = shape
    q = (100 * torch.randn(shape, device=device)).clamp(-448, 448).to(FP8)
    q.view(torch.uint8)[..., :128, 128:256] = 0
    rows, columns = {"block": (128, 128), "channel": (1, k), "tensor": (n, k)}[per]
    sides = *experts, -(n // -rows), -(k // -columns)
    scale = (0.25 + torch.rand(sides, device=device)) / 75 / k**0.5
    exact = q.double() * spread(scale, shape, rows)
    return q, scale.reshape(experts) if per == "tensor" else scale, exact


def tokens(m, k, **like):
    """Of unlike sizes, and with a block of zeros."""
    x = torch.randn(m, k, **like) * (0.25 + torch.rand(m, 1, **like))
    x[1::5, :128] = 0
    return x


def activations(x, per, way):
    """x as the op gets it, the op's options for that, and the numbers that it must multiply."""
    if "static" in way:
        # Some elements are beyond what this scale can hold.
        scale = torch.tensor([2.0**-7], device=x.device)
        q = (x.float() / scale).clamp(-448, 448).to(FP8)
    else:
        q, scale = ops.quantize(x, "block" if per == "block" else "token", way == "powers of two")
    exact = q.double() * spread(scale.reshape(-1, scale.shape[-1]), x.shape)
    if "quantised" in way:
        return q, {"x_scale": scale, "out_dtype": x.dtype}, exact
    return x, {"x_scale": scale} if way == "static" else {"powers_of_two": "two" in way}, exact


def check_quantize(per, powers_of_two, **like):
    x = tokens(37, 416, **like)[:, :400]
    x[3], x[4, 7] = 0, 1000
    with Poison():
        q, scale = ops.quantize(x, per, powers_of_two)
    groups = x.double().split(128 if per == "block" else 400, 1)
    most = torch.stack([group.abs().amax(1) for group in groups], 1)
    wanted = most.clamp(min=1e-10 if per == "block" else 1 / 512) / 448
    wanted = 2 ** wanted.log2().ceil() if powers_of_two else wanted
    torch.testing.assert_close(scale.double(), wanted, rtol=2**-22, atol=0)
    # Half a step of e4m3, which has 3 bits after the first, and steps of 2^-9 near 0.
    torch.testing.assert_close(q.double(), x / spread(scale, x.shape), rtol=2**-4, atol=2**-10)


def assert_product(got, a, b, bias=0):
    wanted = a @ b.T + bias
    rounding = torch.finfo(got.dtype)
    bound = SUM_ERROR * (a.abs() @ b.abs().T) + rounding.eps / 2 * (wanted.abs() + rounding.tiny)
    excess = (got.double() - wanted).abs() / bound
    assert excess.max() <= 1, f"{(~(excess <= 1)).sum()} are off, by up to {excess.max()} bounds"


def check_linear(per, way, m=150, n=328, k=400, op=ops.linear, **like):
    weight, scale, b = weights(per, n, k, device=like.get("device"))
    x, options, a = activations(tokens(m, k, **like), per, way)
    bias = torch.randn(n, **like)
    with Poison():
        assert_product(op(x, weight, bias, scale, **options), a, b, bias.double())


def check_layouts(**like):
    """Rows with gaps, scales in either order, more axes than two, and no tokens."""
    weight, scale, b = weights("block", 264, 512, device=like.get("device"))
    weight, scale, b = weight[:, :384], scale.T.contiguous().T[:, :3], b[:, :384]
    x = tokens(30, 512, **like)[:, 128:]
    q, options, a = activations(x, "block", "quantised")
    x_scale, dtype = options.values()
    with Poison():
        results = [
            ops.linear(x.unflatten(0, (5, 6)), weight, None, scale),
            ops.linear(q, weight, None, scale, x_scale.contiguous(), out_dtype=dtype),
            ops.linear(q.view(5, 6, -1), weight, None, scale, x_scale.view(5, 6, 3), False, dtype),
        ]
    for got in results:
        assert_product(got.view(30, 264), a, b)
    assert ops.linear(x[:0], weight, None, scale).shape == (0, 264)


def check_moe(per, way, count=37, gate=op_cases.GATES[0], op=ops.moe, **like):
    experts, hidden, width, device = 6, 384, 256, like.get("device")
    w_gate_up, gate_up_scale, gate_up = weights(per, experts, 2 * width, hidden, device=device)
    w_down, down_scale, down = weights(per, experts, hidden, width, device=device)
    x, options, a = activations(tokens(count, hidden, **like), per, way)
    if "static" in way:
        options["gated_scale"] = torch.tensor(2.0**-7, device=device)
    # One expert gets no token, and two of the ids name no expert.
    scores = torch.rand(count, experts + 2, device=device)
    scores[:, 2] = 0
    shares, ids = scores.topk(3)
    biases = [torch.randn(w.shape[:2], **like) for w in (w_gate_up, w_down) if gate[0]]
    with Poison():
        got = op(
            x, w_gate_up, w_down, ids - 1, shares, *biases, gate_up_scale=gate_up_scale,
            down_scale=down_scale, **options, **gate[0],
        )  # fmt: skip

    def quantised_gate(g, u):
        g, u = (half.to(got.dtype) for half in (g, u))
        gated = gate[1](g.double(), u.double()) if gate[0] else torch.nn.functional.silu(g) * u
        return activations(gated.to(got.dtype), per, way)[2]

    wanted = op_cases.moe_reference(
        a, gate_up, down, ids - 1, shares, *biases, gate=(gate[0], quantised_gate)
    )
    # The root of the sum of the squares of each element's terms.
    sizes = op_cases.moe_reference(
        a, gate_up, down.square(), ids - 1, shares.square(), *biases[:1],
        gate=(gate[0], lambda g, u: quantised_gate(g, u).square()),
    ).sqrt()  # fmt: skip
    # A gate's result that is off in its last bit may round to the next FP8 number, which moves its
    # term by up to an eighth. If it is the largest, it moves the scale of all. On average that is
    # still below the 2.6% that quantising itself adds.
    error = got.double() - wanted
    assert (error.abs() <= 0.2 * sizes + 0.01 * (wanted.abs() + len(biases))).all()
    assert error.norm() <= (0.018 if count > 8 else 0.035) * wanted.norm()
