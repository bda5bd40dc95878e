"""The models' sizes, and how an engine is started on them with no download."""

import json
from pathlib import Path
from typing import Any

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Neither serves a greedy model here, and both would compile at start.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_DEEP_GEMM_WARMUP": "skip",
}
#: The environment of each way to run. "default" has our kernels, but not their tables.
WAYS = {
    "stock": {"WAVETUNE_OPS": ""},
    # It would write the same compiled graphs as "wavetune", at the same time.
    "default": {"WAVETUNE_OPS": "all", "UNTUNED": "1", "VLLM_DISABLE_COMPILE_CACHE": "1"},
    "wavetune": {"WAVETUNE_OPS": "all"},
}

# Large embeddings keep the tokens apart through random layers, and so the routing spread.
_TIMED = {"num_attention_heads": 32, "head_dim": 128, "embedding_std": 4.0}
TIMED: dict[str, dict[str, Any]] = {
    "Qwen3-30B-A3B": _TIMED
    | {
        "architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "vocab_size": 151936,
        "hidden_size": 2048, "num_hidden_layers": 48, "num_key_value_heads": 4, "num_experts": 128,
        "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True,
    },
    "Llama-3.1-8B": _TIMED
    | {
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 128256,
        "hidden_size": 4096, "num_hidden_layers": 32, "num_key_value_heads": 8,
        "intermediate_size": 14336,
    },
}  # fmt: skip


def _small(name: str, model_type: str, head_dim: int, **fields: Any) -> dict[str, Any]:
    return {
        "architectures": [f"{name}ForCausalLM"], "model_type": model_type, "vocab_size": 1024,
        "hidden_size": 8 * head_dim, "intermediate_size": 1024, "num_hidden_layers": 2,
        "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": head_dim, **fields,
    }  # fmt: skip


SMALL = {
    "Llama": _small("Llama", "llama", 128),
    "Qwen3-MoE": _small(
        "Qwen3Moe", "qwen3_moe", 128, num_experts=16, num_experts_per_tok=4,
        moe_intermediate_size=256, norm_topk_prob=True,
    ),
    "Mistral": _small("Mistral", "mistral", 128, sliding_window=200),
    "Gemma-2": _small(
        "Gemma2", "gemma2", 256, sliding_window=200, attn_logit_softcapping=2.0,
        hidden_act="gelu_pytorch_tanh",
    ),
    "Phi-3": _small("Phi3", "phi3", 96, num_key_value_heads=8),
    "gpt-oss": _small(
        "GptOss", "gpt_oss", 64, num_local_experts=8, sliding_window=128, swiglu_limit=7.0
    ),
}  # fmt: skip


def _compressed(weights: str, activations: str) -> dict[str, Any]:
    number = {"type": "float", "num_bits": 8, "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": number | {"strategy": weights, "dynamic": False},
        "input_activations": number | {"strategy": activations, "dynamic": activations == "token"},
    }
    scheme = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    return scheme | {"config_groups": {"group_0": group}}


_BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
_FP8_CACHE = "Llama, FP8 cache"
#: The small model in each format, with its `quantization_config`.
SMALL_FP8 = {
    "Qwen3-MoE, FP8 blocks": ("Qwen3-MoE", _BLOCKS),
    "Qwen3-MoE, FP8 channels": ("Qwen3-MoE", _compressed("channel", "token")),
    "Llama, FP8 static": ("Llama", _compressed("tensor", "tensor")),
    _FP8_CACHE: ("Llama", {}),
}


def _config(name: str, dtype: str) -> dict[str, Any]:
    name, scheme = SMALL_FP8.get(name, (name, _BLOCKS if dtype == "fp8" else {}))
    config = (TIMED | SMALL)[name]
    if not scheme:
        return config
    # As in the published checkpoints.
    routers = [f"model.layers.{layer}.mlp.gate" for layer in range(config["num_hidden_layers"])]
    key = "ignored_layers" if scheme is _BLOCKS else "ignore"
    return config | {"quantization_config": scheme | {key: ["lm_head", *routers]}}


def write_config(scratch: Path, name: str, dtype: str = "bf16") -> Path:
    """Returns the model's folder."""
    common: dict[str, Any] = {"torch_dtype": "bfloat16", "max_position_embeddings": 16384}
    common |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    (scratch / name).mkdir(exist_ok=True)
    (scratch / name / "config.json").write_text(json.dumps(common | _config(name, dtype)))
    return scratch / name


def engine_options(scratch: Path, name: str, dtype: str = "bf16") -> dict[str, Any]:
    """As `vllm.LLM` takes them."""
    return {
        "model": str(write_config(scratch, name, dtype)),
        "load_format": "dummy",
        "worker_cls": "serving.worker.RandomWorker",
        "max_model_len": 8300,
        "max_num_batched_tokens": 16384,
        "max_num_seqs": 64,
        # Engines share the GPU, so each is told its cache's size, and asks for little to be free.
        "kv_cache_memory_bytes": 5 << 30,
        "kv_cache_dtype": "fp8" if name == _FP8_CACHE else "auto",
        "gpu_memory_utilization": 0.02,
        "compilation_config": {"cudagraph_capture_sizes": [1, 8, 16, 32, 64, 256, 512]},
    }
