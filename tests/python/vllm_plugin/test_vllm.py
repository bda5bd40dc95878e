# ruff: noqa: E402
import gc
import multiprocessing.connection
import re
from types import SimpleNamespace
from unittest import mock

import pytest

vllm = pytest.importorskip("vllm")

import cpu_engine
import fp8_checkpoints
import torch
import transformers
from cpu_engine import Engine
from engine_cases import pretend_hopper, recorded, spy
from vllm import envs
from vllm.config import CUDAGraphMode
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as moe_method
from vllm.plugins import load_general_plugins
from vllm.v1.worker.worker_base import WorkerWrapperBase

from wavetune import Error, InputError
from wavetune import torch as ops
from wavetune._integrations import layers
from wavetune._torch import dispatch

pytestmark = pytest.mark.filterwarnings("ignore::wavetune.TuningWarning")

SMALL = {
    "vocab_size": 256, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "max_position_embeddings": 128, "initializer_range": 0.08, "pad_token_id": 0,
    "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 64}
FAMILIES = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True, "hidden_size": 256},
    "mistral": {"sliding_window": 20},
    "gemma2": {"sliding_window": 20, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16},
    "phi3": {"hidden_size": 384, "head_dim": 96},
    # Every token goes to every expert, so that no rounding can change its route.
    "qwen3_moe": EXPERTS,
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 64, "hidden_size": 256},
    "gpt_oss": {"num_local_experts": 8, "num_experts_per_tok": 8, "sliding_window": 20},
}


@pytest.fixture
def save(tmp_path):
    def save(family, **fields):
        torch.manual_seed(0)
        fields = SMALL | FAMILIES.get(family, {}) | fields
        config = transformers.AutoConfig.for_model(family, **fields)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for name, parameter in model.named_parameters():
            if name.endswith(("bias", "sinks")):
                parameter.data.normal_()
        model.half().save_pretrained(tmp_path / family)
        return tmp_path / family, model.float().eval()

    return save


def assert_same_logits(engine, reference, heads_first=False, fp8=False):
    """Over chunked prefill, a cached prefix, and a decode beside a prefill."""
    first = torch.randint(256, (50,), generator=torch.Generator().manual_seed(1)).tolist()
    second = first[:32] + first[:9]
    expected = [reference(torch.tensor([ids])).logits[0].detach() for ids in (first, second)]
    engine.allocate_cache(heads_first)
    pages = [[7, 2, 11, 5], [7, 2, 19, 0]]
    for chunks in [range(37)], [range(37, 49), range(32, 33)], [range(49, 50), range(33, 41)]:
        found = engine.step([first, second], chunks, pages[: len(chunks)])
        wanted = torch.cat([expected[i][list(chunk)] for i, chunk in enumerate(chunks)])
        rounding = 32 * torch.finfo(found.dtype).eps * wanted.std().item()
        if fp8:
            # The reference has no rounding to FP8, which adds 3% to each operand of each product.
            assert (found - wanted).norm() < 0.25 * wanted.norm()
        else:
            torch.testing.assert_close(found.float(), wanted, rtol=0, atol=rounding)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_those_of_transformers(family, save, log, monkeypatch):
    from wavetune._integrations.vllm import mlp

    folder, reference = save(family)
    products, fused = spy(monkeypatch, "linear"), spy(monkeypatch, "swiglu_linear", mlp)
    engine = Engine(folder)
    (report,) = log
    assert "attention: took over 2 layers" in report
    assert ("moe: took over 2 layers" in report) == family.endswith(("moe", "oss")), report
    # The gate of Qwen2's shared expert has one row.
    assert ("left" in report) == (family == "qwen2_moe"), report
    assert_same_logits(engine, reference, heads_first=family == "llama")
    taken = int(report.partition("linear: took over ")[2].split()[0])
    assert len(products) + len(fused) == 3 * taken
    assert fused or family not in ("llama", "qwen2", "mistral")


@pytest.fixture
def save_fp8(save):
    def save_fp8(scheme):
        folder, reference = save("qwen3_moe", hidden_size=256, moe_intermediate_size=128)
        fp8_checkpoints.quantize(folder, scheme)
        return folder, reference

    return save_fp8


@pytest.mark.parametrize(
    "scheme", ["blocks", "static", "compressed blocks", "compressed channels", "compressed static"]
)
def test_an_fp8_checkpoint_gives_the_logits_of_its_model(scheme, save_fp8, monkeypatch):
    monkeypatch.setenv("WAVETUNE_STRICT", "1")
    folder, reference = save_fp8(scheme)
    products, experts = spy(monkeypatch, "fp8_linear", layers), spy(monkeypatch, "moe")
    engine = Engine(folder)
    assert_same_logits(engine, reference, fp8=True)
    assert (len(products), len(experts)) == (3 * 4, 3 * 2)
    assert (experts[0][1]["gated_scale"] is not None) == ("static" in scheme)
    layer, x = engine.model.model.layers[0].self_attn.qkv_proj, torch.randn(5, 256).half()
    with torch.inference_mode():
        compiled = torch.compile(layer, backend="eager", fullgraph=True)
        assert torch.equal(compiled(x)[0], layer(x)[0])


def test_scales_are_powers_of_two_where_vllm_would_run_deepgemm(save_fp8, monkeypatch):
    from vllm.model_executor.kernels.linear.scaled_mm import deep_gemm as kernel
    from vllm.model_executor.layers.quantization.utils import fp8_utils
    from vllm.utils import deep_gemm

    for module in kernel, deep_gemm:
        for name in "is_deep_gemm_supported", "is_deep_gemm_e8m0_used":
            monkeypatch.setattr(module, name, lambda: True)
    monkeypatch.setattr(fp8_utils, "transform_sf_into_required_layout", lambda sf, **_: sf)
    folder, reference = save_fp8("blocks")
    products, experts = spy(monkeypatch, "fp8_linear", layers), spy(monkeypatch, "moe")
    with torch.compiler.set_stance("force_eager"):
        engine = Engine(folder, dtype="bfloat16")
    assert_same_logits(engine, reference, fp8=True)
    _, _, _, weight_scale, _, powers_of_two, _ = products[0][0]
    assert powers_of_two and experts[0][1]["powers_of_two"]
    assert (weight_scale.log2() % 1 == 0).all()


def test_fp8_experts_keep_their_layout_where_vllm_prefers_flashinfer(save_fp8, log, monkeypatch):
    from vllm.model_executor.layers.fused_moe.experts import flashinfer_cutlass_moe

    experts = flashinfer_cutlass_moe.FlashInferExperts
    monkeypatch.setattr(experts, "is_supported_config", staticmethod(lambda *_: (True, None)))
    Engine(save_fp8("static")[0])
    assert "moe: took over 2 layers" in log[0]


def test_fp8_layers_without_a_table_stay_as_vllm_makes_them(save_fp8, log, monkeypatch):
    from vllm.model_executor.layers.fused_moe.oracle import fp8 as oracle

    loaded = pretend_hopper(monkeypatch, fp8_tables=False)
    engine = Engine(save_fp8("static")[0])
    assert re.search("linear: left 4 .*`wavetune tune gemm --dtype fp8`", log[0]), log[0]
    assert re.search("moe: left 2 .*`wavetune tune grouped_gemm --dtype fp8`", log[0]), log[0]
    assert "linear: took over 3 layers (gate, lm_head)" in log[0]
    assert "grouped_gemm" not in dict(loaded)

    from wavetune._integrations.vllm import fp8_experts

    (moe, *_) = (m.quant_method.moe for m in engine.model.modules() if hasattr(m, "w13_weight"))
    asked = moe, *fp8_experts._FORMATS[-1]
    with vllm.config.set_current_vllm_config(engine.config):
        assert oracle._get_priority_backends(*asked) == fp8_experts._stock_priorities(*asked)


@pytest.mark.skipif(vllm.__version__.startswith("0.26"), reason="its blocks come unquantised")
def test_a_block_layer_takes_what_the_kernel_before_has_quantised(save_fp8):
    from vllm.model_executor.layers.fusion.quant_activation import QuantizedActivation

    layer = Engine(save_fp8("blocks")[0]).model.model.layers[0].self_attn.qkv_proj
    x = torch.randn(2, 3, 256).half()
    q, scale = ops.quantize(x.flatten(0, 1))
    given = QuantizedActivation(q.view(x.shape), scale, x.dtype, x.shape, layer._input_quant_key)
    assert torch.equal(layer(given)[0], layer(x)[0])


def test_an_fp8_format_that_the_kernels_lack_is_named(save_fp8, log):
    Engine(save_fp8("dynamic")[0])
    assert re.search("moe: left 2 .* one dynamic scale for all tokens", log[0]), log[0]
    assert "linear: left" not in log[0]


def test_an_fp8_cache_is_read_with_its_scales_by_queries_that_stay_wide(save, log, monkeypatch):
    folder, reference = save("llama")
    engine, calls = Engine(folder, kv_cache_dtype="fp8"), spy(monkeypatch, "paged_attention")
    assert "attention: took over 2 layers" in log[0]
    for layer in engine.layers:
        layer._k_scale.fill_(0.1)
        layer._v_scale.fill_(0.02)
    assert_same_logits(engine, reference, fp8=True)
    assert [tensor.dtype for tensor in calls[0][0][:2]] == [torch.half, torch.float8_e4m3fn]

    # A call that is left to FlashAttention gets the query that it would have had.
    monkeypatch.setattr(type(layer.impl).__base__, "forward", lambda _, layer, query, *rest: query)
    query, not_causal = torch.randn(3, 4, 64).half(), SimpleNamespace(causal=False)
    given = layer.impl.forward(layer, query, None, None, None, not_causal, None)
    assert torch.equal(given.half(), query.to(given.dtype).half()) and given.element_size() == 1


def test_an_fp8_cache_stays_without_a_table_or_with_scales_for_each_head(save, log, monkeypatch):
    from wavetune._integrations.vllm import attention

    pretend_hopper(monkeypatch, fp8_tables=False)
    engine = Engine(save("llama")[0], kv_cache_dtype="fp8")
    assert "`wavetune tune paged_attention --dtype fp8 --head-dim 64`" in log[0]
    assert all(layer.query_quant is not None for layer in engine.layers)
    engine.layers[0]._k_scale = torch.ones(2)
    assert "each head" in next(attention.find(engine.model, engine.config)).reason


def test_an_mlp_is_fused_only_if_nothing_would_be_skipped(save, monkeypatch):
    from wavetune._integrations.vllm import mlp

    monkeypatch.setenv("WAVETUNE_OPS", "attention")
    first, second = (layer.mlp for layer in Engine(save("mistral")[0]).model.model.layers)
    assert mlp.can_fuse(first, first.gate_up_proj) and not mlp.can_fuse(first, first.down_proj)
    with monkeypatch.context() as uncompiled:
        uncompiled.setattr(first.act_fn, "_forward_method", first.act_fn.forward_cuda)
        assert not mlp.can_fuse(first, first.gate_up_proj)
    first.act_fn.register_forward_hook(lambda *_: None)
    assert not mlp.can_fuse(first, first.gate_up_proj)

    def plain(self, x):
        return self.down_proj(self.act_fn(self.gate_up_proj(x)[0]))[0]

    def scaled(self, x):
        return 2 * self.down_proj(self.act_fn(self.gate_up_proj(x)[0]))[0]

    def by_size(self, x):
        return plain(self, x) if len(x) < 99 else x

    def with_residual(self, x, residual=None):
        return plain(self, x)

    for forward in plain, scaled, by_size, with_residual:
        second.forward = forward.__get__(second)
        assert mlp.can_fuse(second, second.gate_up_proj) == (forward is plain)


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("gelu", {}, ("GeluAndMul", "none")),
        ("gelu_tanh", {}, ("GeluAndMul", "tanh")),
        ("swigluoai", {}, ("SwigluOAIAndMul",)),
        ("silu", {"limit": 2}, ("SiluAndMulWithClamp", 2)),
        ("swigluoai_uninterleave", {"limit": 3, "alpha": 1.5, "beta": 1},
         ("SiluAndMulWithClamp", 3, 1.5, 1)),
        ("silu", {"alpha": 1.5}, None),
        ("silu", {"limit": 0}, None),
        ("gelu", {"limit": 2}, None),
        ("swiglustep", {}, None),
    ],
)  # fmt: skip
def test_each_gate_is_that_of_vllms_own_layer(name, options, theirs, monkeypatch):
    from vllm.config import CompilationConfig, VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers import activation

    from wavetune._integrations.vllm import experts
    from wavetune._torch import plain

    fields = {f"swiglu_{key}": options.get(key) for key in ("limit", "alpha", "beta")}
    gate = experts._gate(SimpleNamespace(activation=experts.MoEActivation(name), **fields))
    assert (gate is None) == (theirs is None)
    if theirs:
        monkeypatch.setattr(torch.ops, "_C", mock.Mock())
        with set_current_vllm_config(
            VllmConfig(compilation_config=CompilationConfig(custom_ops=["none"]))
        ):
            layer = getattr(activation, theirs[0])(*theirs[1:])
        both = 5 * torch.randn(9, 64)
        torch.testing.assert_close(plain._gated(both, **gate), layer.forward_native(both))


def test_experts_keep_their_layout_where_vllm_prefers_flashinfer(save, log, monkeypatch):
    """Its kernel would have the gate's rows and the up projection's change places."""
    choice = moe_method.UnquantizedMoeBackend.FLASHINFER_CUTLASS, None
    monkeypatch.setattr(moe_method, "select_unquantized_moe_backend", lambda moe_config: choice)
    folder, reference = save("qwen3_moe")
    assert_same_logits(Engine(folder), reference)
    assert "moe: took over 2 layers" in log[0]


def run_rank(folder, reference, rank, options):
    torch.compiler.set_stance("force_eager")
    engine = Engine(folder, rank, folder / "store", tensor_parallel_size=2, **options)
    assert_same_logits(engine, reference)


@pytest.mark.parametrize("options", [{}, {"enable_expert_parallel": True}], ids=["tp", "ep"])
def test_two_ranks_give_the_logits_of_the_whole_model(save, options, monkeypatch):
    monkeypatch.setenv("WAVETUNE_STRICT", "1")
    torch.set_num_threads(1)
    folder, reference = save("qwen3_moe")
    # A child that collected an earlier test's process group would wait for threads that it lacks.
    gc.collect()
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(folder, reference, r, options)) for r in (0, 1)]
    for rank in ranks:
        rank.start()
    multiprocessing.connection.wait([rank.sentinel for rank in ranks], timeout=120)
    for rank in ranks:
        rank.join(5)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]


def test_the_kernels_are_loaded_with_the_model(save, monkeypatch):
    loaded = pretend_hopper(monkeypatch)
    Engine(save("qwen3_moe")[0])
    assert dict(loaded) == {"gemm": {}, "grouped_gemm": {}, "paged_attention": {"head_dim": 64}}


def test_each_pass_plans_once(save, monkeypatch):
    """A plan kept from the warm-up would be missing from the graph that is captured next."""
    engine = Engine(save("llama")[0])
    engine.allocate_cache()
    plans = spy(monkeypatch, "paged_attention_plan")
    engine.step([[5] * 9], [range(9)], [[3]], passes=2)
    assert len(plans) == 2


def test_compiled_layers_hold_the_ops(save, monkeypatch):
    folder, reference = save("llama", mlp_bias=True)
    mlp = Engine(folder).model.model.layers[0].mlp
    targets = []

    def backend(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    compiled = torch.compile(mlp, backend=backend, fullgraph=True, dynamic=True)
    calls = spy(monkeypatch, "call", dispatch)
    for rows in 256, 257, 1024, 1025:
        x = torch.randn(rows, 128).half()
        with torch.inference_mode():
            found, wanted = compiled(x), reference.model.layers[0].mlp(x.float())
        torch.testing.assert_close(found.float(), wanted, rtol=0, atol=0.02)
    assert targets.count("wavetune.linear") == targets.count("wavetune.swiglu_linear") == 1
    assert [call[0][0] for call in calls] == ["swiglu_linear", "linear", "linear", "swiglu_linear"]


def classes(engine):
    parts = (
        getattr(m, name, None) for m in engine.model.modules() for name in ("quant_method", "impl")
    )
    return {type(part).__module__ for part in parts}


def test_without_the_variable_vllm_is_untouched(save, log, monkeypatch):
    monkeypatch.delenv("WAVETUNE_OPS")
    init_device = WorkerWrapperBase.init_device
    engine = Engine(save("qwen3_moe")[0])
    assert WorkerWrapperBase.init_device is init_device
    assert not any("wavetune" in module for module in classes(engine))
    assert not log and not any("WAVETUNE" in name for name in envs.compile_factors())


def test_only_the_named_ops_switch_and_key_the_compile_cache(save, log, monkeypatch):
    folder, _ = save("qwen3_moe")
    keys = [str(envs.compile_factors())]
    for names, module in ("linear", "linear"), (" MoE,", "experts"):
        monkeypatch.setenv("WAVETUNE_OPS", names)
        ours = {name for name in classes(Engine(folder)) if "wavetune" in name}
        assert ours == {f"wavetune._integrations.vllm.{module}"}
        keys.append(str(envs.compile_factors()))
        cpu_engine.leave_process_group()
    assert len(set(keys)) == 3


def test_an_unknown_op_is_an_error(monkeypatch):
    monkeypatch.setenv("WAVETUNE_OPS", "linear,gemm")
    with pytest.raises(InputError, match="takes all, or some of linear, moe, attention"):
        load_general_plugins()


def test_an_unknown_version_keeps_everything(save, log, monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.260.1")
    assert not any("wavetune" in module for module in classes(Engine(save("llama")[0])))
    assert "attention: left every layer: the plug-in knows only vLLM 0.26 and 0.35" in log[0]


@pytest.mark.parametrize(
    ("family", "fields", "options", "line"),
    [
        ("llama", {}, {"dtype": "float32"}, r"linear: left 9 .* not torch.float32"),
        ("llama", {}, {"kv_cache_dtype": "fp8_e5m2"}, "attention: left 2 .* cache is in fp8_e5m2"),
        ("llama", {}, {"enable_lora": True}, "linear: left 9 .* LoRA is enabled"),
        ("llama", {}, {"attention_backend": "FLASH_ATTN"}, "left 2 .* asks for FLASH_ATTN"),
        ("llama", {}, {"max_num_seqs": 9000, "max_num_batched_tokens": 9000}, "8192 sequences"),
        ("llama", {"head_dim": 40}, {}, "attention: left 2 .* head"),
        ("llama", {"intermediate_size": 196}, {}, r"left 2 layers \(down_proj\).* 128 and 196"),
        ("qwen3_moe", {"moe_intermediate_size": 68}, {}, "moe: left 2 .* multiples of 8"),
    ],
)
def test_what_is_not_known_is_left_with_its_reason(family, fields, options, line, save, log):
    Engine(save(family, **fields)[0], **options)
    assert re.search(line, log[0]), log[0]


def test_another_gpu_keeps_everything_and_strict_mode_refuses_it(save, log, monkeypatch):
    folder, _ = save("qwen3_moe")
    monkeypatch.setattr(layers, "why_not_gpu", lambda device: "it is an A100")
    engine = Engine(folder)
    assert log[0].count("it is an A100") == 3 and "took over" not in log[0]
    assert not any(layer.impl.is_taken_over for layer in engine.layers)
    cpu_engine.leave_process_group()
    monkeypatch.setenv("WAVETUNE_STRICT", "1")
    with pytest.raises(Error, match=r"(?s)strict mode.*moe: left 2 layers .*: it is an A100"):
        Engine(folder)


def test_recorded_shapes_are_those_that_the_graphs_run(save, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETUNE_RECORD", str(tmp_path / "traffic"))
    engine = Engine(save("qwen3_moe")[0])
    compilation = engine.config.compilation_config
    compilation.cudagraph_mode = CUDAGraphMode.FULL_DECODE_ONLY
    compilation.cudagraph_capture_sizes = [1, 4, 32]
    engine.worker.compile_or_warm_up_model()
    decodes = [(9, 1), (60, 1), (20, 1)]
    for step in [(10, 20), (5, 1)], decodes, decodes, []:
        assert engine.worker.execute_model(cpu_engine.scheduled(*step)) == "executed"
    engine.worker.shutdown()
    products = recorded(tmp_path / "traffic/gemm.csv")
    assert {m: w for (m, n, _), w in products.items() if n == "512"} == {"21": 2, "4": 4}
    assert {m: w for (m, n, _), w in products.items() if n == "256"} == {"2": 1, "3": 2}
    assert recorded(tmp_path / "traffic/grouped_gemm.csv")["4 4 4 4 4 4 4 4", "128", "64"] == 4
    attention = recorded(tmp_path / "traffic/paged_attention.csv")
    assert {",".join(shape): calls for shape, calls in attention.items()} == {
        "2,16,16,32,4,2,64,0": 2,
        "4,4,1,64,4,2,64,0": 4,
    }
