"""Small models with random weights, and checks that `enable` keeps their results."""

import copy

import torch
import transformers

from wavetune.transformers import enable

SIZES = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64}
GPT_OSS = {"num_local_experts": 4, "num_experts_per_tok": 4, "sliding_window": 8}
GEMMA2 = {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16, "sliding_window": 8}
# Models that need what only paged attention does.
PAGED = {
    "window": ("mistral", {"sliding_window": 8}),
    "head_96": ("phi3", {"head_dim": 96}),
    "head_256": ("gemma3_text", {"head_dim": 256, "sliding_window": 8}),
    "soft_cap": ("gemma2", GEMMA2 | {"attn_implementation": "eager"}),
    "sinks": ("gpt_oss", GPT_OSS),
}
# There transformers ignores a soft cap, so those calls are left to it.
PAGED_IN_BATCHES = [name for name in PAGED if name != "soft_cap"]


def small_model(kind, dtype=torch.float32, device="cpu", **fields):
    """With experts, each token takes all, so that rounding cannot change its route."""
    torch.manual_seed(0)
    sizes = SIZES | (EXPERTS if kind == "qwen3_moe" else {}) | fields
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).to(device).eval()


def paged_model(name, **options):
    kind, fields = PAGED[name]
    model = small_model(kind, **options, **fields)
    for path, weight in model.named_parameters():
        if path.endswith("sinks"):
            weight.data.normal_(2, 1)
    return model


def batch(padding, device="cpu"):
    ids = torch.randint(1, 256, (3, 21), device=device)
    mask = torch.ones_like(ids)
    columns = {"none": slice(0), "left": slice(7), "right": slice(15, None), "gap": slice(4, 9)}
    mask[1, columns[padding]] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


def assert_as_near(got, stock, exact):
    """To the float32 model's result, as the stock model in the same dtype is."""
    errors = [(logits.float() - exact).square().mean(-1).sqrt().max() for logits in (got, stock)]
    assert errors[0] <= 2 * errors[1] + 1e-4


@torch.no_grad()
def check_prompt(model, padding):
    inputs = batch(padding, model.device)
    models = enable(copy.deepcopy(model)), model, copy.deepcopy(model).float()
    logits = [each(**inputs).logits for each in models]
    # What a query that sees no key gives is up to the GPU kernel that PyTorch picks.
    sees_keys = inputs["attention_mask"].cumsum(1) > 0
    assert_as_near(*(each[sees_keys] for each in logits))


@torch.no_grad()
def check_generate(model, padding, **options):
    inputs = batch(padding, model.device)
    ours = enable(copy.deepcopy(model)).generate(
        **inputs, max_new_tokens=5, output_logits=True, return_dict_in_generate=True, **options
    )
    # The others read our tokens in one pass, so that a near tie cannot send them elsewhere.
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 4), value=1)
    whole = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    stock, exact = (
        each(ours.sequences[:, :-1], **whole).logits[:, -5:]
        for each in (model, copy.deepcopy(model).float())
    )
    assert_as_near(torch.stack(ours.logits, 1), stock, exact)


@torch.no_grad()
def check_generate_batch(model):
    """Prompts in chunks beside decodes. The stock models rate our tokens in one plain pass."""
    prompts = [torch.randint(1, 256, (length,)).tolist() for length in (3, 45, 18)]
    greedy = transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1)
    sizes = {"num_blocks": 32, "block_size": 16, "max_batch_tokens": 32}
    batching = transformers.ContinuousBatchingConfig(**sizes, use_cuda_graph=False)
    ours, steps = enable(copy.deepcopy(model)), []
    # Under such a name transformers 5.17 does not switch to FlashAttention.
    if "paged|sdpa" in transformers.AttentionInterface():
        ours.set_attn_implementation(f"paged|{model.config._attn_implementation}")
    batching.auto_switch_to_flash = False
    ours.lm_head.register_forward_hook(lambda module, args, out: steps.append(out[0].float()))
    results = ours.generate_batch(prompts, greedy, batching).values()
    assert [len(each.generated_tokens) for each in results] == [4, 4, 4]
    texts = [[each.prompt_ids + each.generated_tokens[:-1]] for each in results]
    stock, exact = (
        torch.cat([each(torch.tensor(ids, device=model.device)).logits[0, -4:] for ids in texts])
        for each in (model, copy.deepcopy(model).float())
    )
    # The scheduler decides in which step and row each position comes.
    rows = torch.cat(steps)
    assert_as_near(rows[torch.cdist(exact, rows).argmin(1)], stock, exact)
