"""A tiny model with random weights of any type, made by shrinking the type's default config."""

import re

import torch
import transformers

VOCABULARY = 128
# The first pattern that matches a whole-number field's name caps its value. Windows, chunks and
# indexers' picks are shorter than the tests' prompts, so that they cut.
CAPS = {
    "(pad|bos|eos|sep|cls|decoder_start)_(token_id|index)": 2,
    ".*(_id|_index)": None,
    ".*vocab.*|codebook_size": VOCABULARY,
    "num_kv_shared_layers|num_nextn_predict_layers": 0,
    "first_k_dense_replace|num_dense_layers|(mamba_)?n_groups?|(topk|num_expert)_group": 1,
    "(num_.*|n_.*|..coder_)layers?|n_layers?|num_layers|depth|num_blocks": 2,
    "num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts|num_key_value_heads|num_kv_heads": 2,
    ".*_key_value_heads|num_query_groups": 2,
    ".*heads|n_head|.*experts|zero_expert_num": 4,
    "qk_(rope|nope)_head_dim|rotary_dim|.*chunk_size|.*window(_size)?|index_topk|.*_budget": 8,
    ".*(head_?dim|head_size|state_size|_state|_rank|lowrank)|d_head|dim_head|d_kv|kv_channels": 16,
    ".*(hidden_size|_dim|embedding_size|intermediate_size|ffn_dim).*|d_model|n_embd|lru_width": 64,
    "d_ff|dff|d_inner|dim_ff|feed_forward_size|adapter_input_size": 64,
    "max_position_embeddings|n_positions|max_seq_len|n_ctx": 128,
}
_MAMBA = {"mamba_d_head": 32, "mamba_d_ssm": 128}
_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
_ZAMBA = {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]}
_ZAMBA |= {"attention_hidden_size": 128, "attention_head_dim": 32, "mamba_headdim": 32}
_NO_HEAD_SIZE = ("bailing_hybrid", "hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")
# What the caps leave inconsistent, or the default config leaves open.
FIELDS = {
    **{kind: {"head_dim": 16} for kind in _NO_HEAD_SIZE},
    "deepseek_v2": _EXPERTS,
    "dots1": _EXPERTS,
    "blt": {"use_cache": False},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _ROPE}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64},
    },
    "dory": {"n_input_layers": 1, "n_output_layers": 1, "n_recurrent_layers": 1}
    | {"num_hidden_layers": 3, "layer_types": None},
    "dots3_note_text": {"swa_head_dim": 16, "swa_qk_nope_head_dim": 8, "swa_v_head_dim": 16}
    | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4},
    "falcon_h1": _MAMBA,
    "granitemoehybrid": _MAMBA | {"layer_types": ["linear_attention", "full_attention"]},
    "hrm_text": {"num_hidden_layers": 2, "num_layers_per_stack": None},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"head_dim": 8, "num_layers": 1, "num_hidden_layers": 2},
    "mamba2": {"head_dim": 32},
    "nemotron": {"num_key_value_heads": 2, "head_dim": 16},
    "qwen4_exp_text": {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 16}
    | {"indexer_budget": 8, "indexer_compress_ratio": 2},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": _ZAMBA,
    "zamba2": _ZAMBA,
}


def _shrunk(config):
    """The fields that make a config like this one, but tiny."""
    fields = {}
    layers = getattr(config, "num_hidden_layers", None)
    values = config.to_dict()
    lists = {k: v for k, v in values.items() if isinstance(v, list | tuple) and len(v) == layers}
    # The first layer of each kind.
    kinds = [str([each[layer] for each in lists.values()]) for layer in range(layers or 0)]
    kept = sorted({0, 1, *map(kinds.index, kinds)})[:4]
    for name, value in values.items():
        part = vars(config).get(name)
        if isinstance(part, transformers.PreTrainedConfig):
            fields[name] = _shrunk(part) | {"model_type": part.model_type}
        elif name in lists and layers > 2:
            fields[name] = [value[layer] for layer in kept]
        elif name in ("num_hidden_layers", "num_layers") and lists and layers > 2:
            fields[name] = len(kept)
        elif name in ("is_decoder", "initializer_range"):
            fields[name] = True if name == "is_decoder" else 0.2
        elif type(value) is int:
            cap = next((cap for key, cap in CAPS.items() if re.fullmatch(key, name)), None)
            fields[name] = value if cap is None else min(value, cap)
    if "kv_lora_rank" in fields:
        fields |= {"num_key_value_heads": 4}
        fields.pop("head_dim", None)
        fields.pop("qk_head_dim", None)
    return fields | FIELDS.get(config.model_type, {})


def tiny_model(kind, auto=transformers.AutoModelForCausalLM):
    fields = _shrunk(transformers.AutoConfig.for_model(kind))
    config = transformers.AutoConfig.for_model(kind, **fields)
    with torch.device("meta"):
        size = auto.from_config(config).num_parameters()
    if size > 30e6:
        raise ValueError(f"it still has {size} parameters")
    torch.manual_seed(0)
    return auto.from_config(config, dtype=torch.float32).eval()
