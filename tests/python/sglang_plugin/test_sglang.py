"""SGLang's own plug-in loader, layers and attention backend, on the CPU.

Its compiled kernels are absent, so a call that reaches one fails. Its ModelRunner needs a GPU to
start, so here it is an empty one that is handed what the plug-in and the backend read.
"""

# ruff: noqa: E402
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

sglang = pytest.importorskip("sglang")

import engine_cases
import fp8_cases
import fp8_checkpoints
import op_cases
import torch
from sglang.srt import plugins
from sglang.srt.distributed import parallel_state
from sglang.srt.layers.linear import QKVParallelLinear, RowParallelLinear
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.quantization import fp8_utils, get_quantization_config
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.plugins.hook_registry import HookRegistry
from sglang.srt.runtime_context import get_context, get_parallel
from torch.nn import functional

from wavetune import Error

sys.modules["sgl_kernel"] = sys.modules["sgl_fa3"] = mock.Mock(get_scheduler_metadata=None)
from sglang.srt.layers.attention import flashattention_backend

pytestmark = pytest.mark.filterwarnings("ignore::wavetune.TuningWarning")
HALF = torch.float16


@pytest.fixture(scope="module", autouse=True)
def process_group(tmp_path_factory):
    with get_context().override_server_args(device="cpu"):
        store = f"file://{tmp_path_factory.mktemp('group')}/store"
        parallel_state.init_distributed_environment(1, 0, store, 0, "gloo")
        parallel_state.initialize_model_parallel()
        with get_parallel().override(
            tp_rank=0, pp_rank=0, dp_rank=None, moe_ep_rank=0, moe_tp_rank=0
        ):
            yield


@pytest.fixture(autouse=True)
def log(monkeypatch):
    """Each test starts with an SGLang that has loaded no plug-in."""
    HookRegistry.reset()
    monkeypatch.setattr(plugins, "_plugins_loaded", False)
    monkeypatch.setattr(ModelRunner, "init_attention_backends", lambda runner: None)
    monkeypatch.setattr(flashattention_backend, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(flashattention_backend, "current_device_index", lambda: 0)
    monkeypatch.setenv("WAVETUNE_OPS", "all")
    engine_cases.pretend_hopper(monkeypatch)
    torch.manual_seed(0)
    with torch.no_grad():
        yield engine_cases.listen(monkeypatch, "sglang.wavetune")


def start(page_size=16, cache=(HALF, "auto"), **layers):
    model = torch.nn.ModuleDict(layers)
    for parameter in model.parameters():
        if parameter.dtype is HALF:
            parameter.data.normal_(0, 0.1)
    runner = ModelRunner.__new__(ModelRunner)
    pool = mock.Mock(**{"layer_router.routes_to.return_value": False})
    config = mock.MagicMock(is_encoder_decoder=False, head_dim=64, attention_chunk_size=None)
    config.hf_text_config = SimpleNamespace(num_attention_heads=4)
    config.is_local_attention_model = False
    vars(runner).update(
        model=model, model_config=config, device="cpu", dtype=HALF, kv_cache_dtype=cache[0],
        kv_cache_dtype_str=cache[1], page_size=page_size, sliding_window_size=None,
        is_draft_worker=False, lora_manager=None, token_to_kv_pool=pool,
        runner_ids=mock.Mock(is_translating=False),
        req_to_token_pool=SimpleNamespace(req_to_token=torch.zeros(2, 64).int(), row_width=64),
    )  # fmt: skip
    runner.attn_backend = flashattention_backend.FlashAttentionBackend(runner)
    plugins.load_plugins()
    runner.init_attention_backends()
    return runner


def experts(**options):
    return FusedMoE(
        4, 64, 32, layer_id=0, top_k=options.pop("top_k", 2), params_dtype=HALF, **options
    )


def test_linear_layers_run_the_op(log, monkeypatch):
    qkv = QKVParallelLinear(64, 16, 4, 2, bias=True, params_dtype=HALF)
    odd = RowParallelLinear(60, 64, bias=False, params_dtype=HALF)
    start(qkv=qkv, odd=odd)
    assert "linear: took over 1 layer (qkv)" in log[0]
    assert "linear: left 1 layer (odd): its sides, 64 and 60," in log[0]
    calls = engine_cases.spy(monkeypatch, "linear")
    x = torch.randn(5, 64, dtype=HALF)
    assert torch.equal(qkv(x)[0], functional.linear(x, qkv.weight, qkv.bias))
    odd(x[:, :60])
    assert len(calls) == 1


@pytest.mark.parametrize(
    "options",
    [{}, {"routed_scaling_factor": 2.5}, {"top_k": 1, "apply_router_weight_on_input": True}],
)
def test_experts_compute_what_sglangs_config_says(options, log):
    layer = experts(**options)
    start(experts=layer)
    assert "moe: took over 1 layer" in log[0]
    x = torch.randn(7, 64, dtype=HALF)
    weights, ids = torch.randn(7, 4).softmax(1).topk(layer.top_k)
    # As for an expert on another GPU.
    ids[3, 0] = -1
    wanted = torch.zeros(7, 64)
    for token, slot in (ids >= 0).nonzero().tolist():
        expert, weight = ids[token, slot], weights[token, slot]
        before, after = (weight, 1) if "apply_router_weight_on_input" in options else (1, weight)
        gate, up = (layer.w13_weight[expert].float() @ x[token].float() * before).chunk(2)
        wanted[token] += layer.w2_weight[expert].float() @ (functional.silu(gate) * up) * after
    layer.quant_method.forward = layer.quant_method.forward_cuda
    found = layer(x, StandardTopKOutput(weights, ids.int(), None))
    scale = options.get("routed_scaling_factor", 1)
    torch.testing.assert_close(found.float(), wanted * scale, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation": "gelu"}, "its activation is gated gelu"),
        ({"swiglu_limit": 10}, "clamped"),
        ({"with_bias": True}, "biases"),
        ({"no_combine": True, "inplace": False}, "sums its experts' results itself"),
        ({"apply_router_weight_on_input": True}, "weighs the inputs of several"),
    ],
)
def test_other_experts_are_left(options, reason, log):
    layer = experts(**options)
    stock = layer.quant_method.runner.fused_func
    start(experts=layer)
    assert reason in log[0] and layer.quant_method.runner.fused_func is stock


def scheme_of(name, **changes):
    fields = fp8_checkpoints.SCHEMES[name][0] | changes
    return get_quantization_config(fields["quant_method"]).from_config(fields)


@pytest.fixture
def as_on_hopper(monkeypatch):
    """What SGLang asks of the GPU, and runs on it, while it loads FP8 weights."""

    def to_fp8(x, scale):
        return (x / scale).clamp(-448, 448).to(fp8_cases.FP8), scale

    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.srt.layers.quantization"):
            for attribute, value in {
                "_is_cpu": False, "cutlass_fp8_supported": lambda: True, "scaled_fp8_quant": to_fp8,
                "get_device_capability": lambda *_: (9, 0),
            }.items():  # fmt: skip
                if attribute in vars(module):
                    monkeypatch.setattr(module, attribute, value)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))


def load_fp8(layer, scheme, **shapes):
    """Fills the named weights as a checkpoint would. Returns the numbers that they stand for."""
    rows = fp8_checkpoints.SCHEMES[scheme][1]
    exact = []
    for name, shape in shapes.items():
        q, scale, numbers = fp8_cases.weights(
            {128: "block", 1: "channel", 0: "tensor"}[rows], *shape
        )
        getattr(layer, name).copy_(q)
        theirs = getattr(layer, f"{name}_scale_inv", None)
        theirs = getattr(layer, f"{name}_scale") if theirs is None else theirs
        theirs.copy_(scale.reshape(*scale.shape, *[1] * (theirs.dim() - scale.dim())))
        exact.append(numbers)
    for name, parameter in layer.named_parameters():
        if name.endswith("input_scale"):
            parameter.fill_(2.0**-7)
    layer.quant_method.process_weights_after_loading(layer)
    return exact


def way_of(scheme):
    return "block" if "blocks" in scheme else "channel", "static" * ("static" in scheme)


def fp8_linear(scheme, **changes):
    config = scheme_of(scheme, **changes)
    layer = RowParallelLinear(384, 256, params_dtype=HALF, quant_config=config, prefix="down_proj")
    return layer, *load_fp8(layer, scheme, weight=(256, 384))


def fp8_experts(scheme, **changes):
    config = scheme_of(scheme, **changes)
    layer = FusedMoE(4, 256, 128, 0, 2, params_dtype=HALF, quant_config=config, prefix="experts")
    return layer, *load_fp8(layer, scheme, w13_weight=(4, 256, 256), w2_weight=(4, 256, 128))


@pytest.mark.parametrize("scheme", fp8_checkpoints.SCHEMES)
def test_fp8_linear_layers_compute_their_product(scheme, as_on_hopper, log):
    layer, weight = fp8_linear(scheme)
    kind = type(layer.quant_method)
    start(down=layer)
    assert "linear: took over 1 layer" in log[0] and type(layer.quant_method) is kind
    x = fp8_cases.tokens(7, 384, dtype=HALF)
    per, way = way_of(scheme)
    q, options, exact = fp8_cases.activations(x, per, f"quantised {way}")
    fp8_cases.assert_product(layer(x)[0], exact, weight, layer.bias.double())
    # As from a norm that quantises its result.
    found = layer.quant_method.apply(layer, (q, options["x_scale"], *[HALF] * (per != "block")))
    assert found.dtype is (torch.bfloat16 if per == "block" else HALF)
    fp8_cases.assert_product(found, exact, weight)


def test_scales_are_powers_of_two_where_sglangs_would_be(as_on_hopper, monkeypatch):
    monkeypatch.setattr(fp8_utils.deep_gemm_wrapper, "ENABLE_JIT_DEEPGEMM", True)
    layer, weight = fp8_linear("blocks", scale_fmt="ue8m0")
    start(down=layer)
    x = fp8_cases.tokens(7, 384, dtype=HALF)
    exact = fp8_cases.activations(x, "block", "powers of two")[2]
    fp8_cases.assert_product(layer(x)[0], exact, weight, layer.bias.double())


@pytest.mark.parametrize("scheme", [name for name in fp8_checkpoints.SCHEMES if name != "dynamic"])
def test_fp8_experts_compute_their_layer(scheme, as_on_hopper, log):
    layer, gate_up, down = fp8_experts(scheme)
    start(experts=layer)
    assert "moe: took over 1 layer" in log[0]
    x = fp8_cases.tokens(20, 256, dtype=HALF)
    weights, ids = torch.randn(20, 4).softmax(1).topk(2)

    def as_read(rows):
        return fp8_cases.activations(rows.half(), *way_of(scheme))[2]

    gate = {}, lambda g, u: as_read(functional.silu(g) * u)
    wanted = op_cases.moe_reference(as_read(x), gate_up, down, ids, weights, gate=gate)
    found = layer(x, StandardTopKOutput(weights, ids.int(), None))
    assert (found - wanted).norm() < 0.018 * wanted.norm()


def test_fp8_formats_that_the_kernels_lack_are_named(as_on_hopper, log):
    config = scheme_of("blocks", weight_block_size=[64, 64])
    linear = RowParallelLinear(384, 256, params_dtype=HALF, quant_config=config)
    start(down=linear, experts=fp8_experts("dynamic")[0])
    assert "linear: left 1 layer (down): its blocks are 64 x 64" in log[0]
    assert "moe: left 1 layer (experts): its activations have one dynamic scale" in log[0]


def test_fp8_layers_without_a_table_stay(as_on_hopper, log, monkeypatch):
    engine_cases.pretend_hopper(monkeypatch, fp8_tables=False)
    start(down=fp8_linear("blocks")[0], experts=fp8_experts("blocks")[0])
    assert "took over" not in log[0]
    assert all(f"`wavetune tune {op} --dtype fp8`" in log[0] for op in ("gemm", "grouped_gemm"))


def attend(q, k, v, window, cap, sinks):
    """The last of the keys are the queries' own."""
    k, v = (t.double().repeat_interleave(2, 1) for t in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * 0.2
    scores = torch.tanh(scores / cap) * cap if cap else scores
    behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    weights = scores.exp() * ((behind >= 0) & ((behind <= window) | (window < 0)))
    total = weights.sum(2, keepdim=True) + (0 if sinks is None else sinks.exp()[:, None, None])
    return torch.einsum("hqk,khd->qhd", weights / total, v).flatten(1)


@pytest.mark.parametrize("new", [[9, 20], [1, 1]], ids=["extend", "decode"])
@pytest.mark.parametrize(("window", "cap", "has_sinks"), [(-1, 0.0, False), (10, 2.0, True)])
@pytest.mark.parametrize("cache", [(HALF, "auto"), (fp8_cases.FP8, "fp8_e4m3")], ids=str)
def test_attention_reads_sglangs_pages(new, window, cap, has_sinks, cache, log):
    layer = RadixAttention(4, 64, 0.2, 2, 0, logit_cap=cap, sliding_window_size=window)
    if cache[0] is not HALF and has_sinks:
        layer.k_scale, layer.v_scale = torch.tensor([0.5, 0.25])
    runner = start(cache=cache, attn=layer)
    assert "attention: took over 1 layer" in log[0]
    backend, lengths = runner.attn_backend, torch.tensor([41, 20])
    pages = torch.tensor([[5, 1, 3, 0], [2, 6, 0, 0]])
    slots = backend.req_to_token.copy_((pages[..., None] * 16 + torch.arange(16)).flatten(1))
    keys, values = torch.randn(2, 128, 2, 64, dtype=HALF).to(cache[0])
    backend.kv_layers.read.return_value.kv.return_value = keys, values
    keys, values = keys.float() * (layer.k_scale or 1), values.float() * (layer.v_scale or 1)
    batch = ForwardBatch(
        forward_mode=ForwardMode.DECODE if new == [1, 1] else ForwardMode.EXTEND, batch_size=2,
        input_ids=torch.zeros(sum(new)), req_pool_indices=torch.arange(2), seq_lens=lengths,
        out_cache_loc=None, seq_lens_sum=61, seq_lens_cpu=lengths,
        extend_seq_lens=torch.tensor(new), extend_seq_lens_cpu=new,
        extend_prefix_lens_cpu=(lengths - torch.tensor(new)).tolist(),
    )  # fmt: skip
    backend.init_forward_metadata(batch)
    q, sinks = torch.randn(sum(new), 4, 64, dtype=HALF), torch.randn(4) if has_sinks else None
    found = backend.forward(q.flatten(1), None, None, layer, batch, sinks=sinks)
    own = [row[:length].long() for row, length in zip(slots, lengths, strict=True)]
    sequences = zip(q.split(new), own, strict=True)
    wanted = [attend(q, keys[s], values[s], window, cap, sinks) for q, s in sequences]
    torch.testing.assert_close(found.double(), torch.cat(wanted), rtol=0, atol=5e-3)


def test_other_caches_are_left(log, monkeypatch):
    start(cache=(torch.float8_e5m2, "fp8_e5m2"), attn=RadixAttention(4, 64, 0.2, 2, 0))
    assert "its cache is in torch.float8_e5m2" in log[0]
    engine_cases.pretend_hopper(monkeypatch, fp8_tables=False)
    runner = start(cache=(fp8_cases.FP8, "fp8_e4m3"), attn=RadixAttention(4, 64, 0.2, 2, 0))
    assert "`wavetune tune paged_attention --dtype fp8 --head-dim 64`" in log[1]
    assert "prepare_paged_mha_query" not in vars(runner.attn_backend)


def test_pages_of_one_token_are_left_and_strict_mode_changes_nothing(monkeypatch):
    monkeypatch.setenv("WAVETUNE_STRICT", "1")
    layer = experts()
    stock = layer.quant_method.runner.fused_func
    with pytest.raises(Error, match=r"attention: left 1 layer .* --page-size 16"):
        start(page_size=1, experts=layer, attn=RadixAttention(4, 64, 0.2, 2, 0))
    assert layer.quant_method.runner.fused_func is stock


def test_without_the_variable_sglang_is_untouched(monkeypatch):
    monkeypatch.delenv("WAVETUNE_OPS")
    init = ModelRunner.init_attention_backends
    plugins.load_plugins()
    assert ModelRunner.init_attention_backends is init


def test_a_wrong_setting_stops_the_server(monkeypatch):
    monkeypatch.setenv("WAVETUNE_OPS", "everything")
    with pytest.raises(SystemExit, match="WAVETUNE_OPS is 'everything'"):
        plugins.load_plugins()


def test_an_unknown_version_keeps_everything(log, monkeypatch):
    monkeypatch.setattr(sglang, "__version__", "0.5.9")
    start(experts=experts())
    assert len(log) == 1 and "moe: left every layer: the plug-in knows only SGLang 1.0" in log[0]


def test_recorded_decodes_have_their_graphs_size(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETUNE_RECORD", str(tmp_path))
    monkeypatch.setattr(ModelRunner, "forward", lambda *_: SimpleNamespace(can_run_graph=True))
    at_exit = []
    monkeypatch.setattr("atexit.register", at_exit.append)
    attention = RadixAttention(4, 64, 0.2, 2, 0, sliding_window_size=127)
    runner = start(down=RowParallelLinear(32, 64, params_dtype=HALF), attn=attention)
    runner.decode_cuda_graph_runner = SimpleNamespace(capture_bs=[1, 4, 8])
    lengths = torch.tensor([9, 60, 20])
    batch = ForwardBatch(
        forward_mode=ForwardMode.DECODE, batch_size=3, input_ids=torch.zeros(3), seq_lens=lengths,
        req_pool_indices=torch.arange(3), out_cache_loc=None, seq_lens_sum=89, seq_lens_cpu=lengths,
    )  # fmt: skip
    runner.forward(batch)
    at_exit[-1]()
    assert engine_cases.recorded(tmp_path / "gemm.csv") == {("4", "64", "32"): 1}
    (shape,) = engine_cases.recorded(tmp_path / "paged_attention.csv")
    assert ",".join(shape) == "4,4,1,64,4,2,64,128"
