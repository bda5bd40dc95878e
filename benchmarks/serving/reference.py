"""A small model in transformers: its checkpoint, and its log-probabilities in fp32."""

import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from serving import agreement
from wavetune._torch.scales import BLOCK_SIDE, FP8

WEIGHTS = "model.safetensors"


def write_random_model(folder: Path) -> Any:
    """For the config in that folder. The model that it returns is not quantised."""
    config = transformers.AutoConfig.from_pretrained(folder)
    torch.manual_seed(0)
    # Only the plain code has soft caps and sinks.
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    for name, parameter in model.named_parameters():
        if "norm" not in name:
            parameter.data.normal_(0, 2 if "sinks" in name else parameter.shape[-1] ** -0.5)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        weights = load_file(Path(saved, WEIGHTS))
    if hasattr(config, "quantization_config"):
        split = -1, BLOCK_SIDE
        for name in [name for name in weights if name.endswith("_proj.weight")]:
            blocks = weights[name].float().unflatten(1, split).unflatten(0, split)
            scales = weights[f"{name}_scale_inv"] = blocks.abs().amax((1, 3)) / torch.finfo(FP8).max
            scaled = (blocks / scales[:, None, :, None]).view(weights[name].shape)
            weights[name] = scaled.to(FP8)
    save_file(weights, folder / WEIGHTS)
    return model


@torch.inference_mode()
def generate(model: Any, count: int) -> tuple[agreement.Rounds, int]:
    """As `agreement.generate`, but with the bias in the log-probabilities, as SGLang has it."""
    model = model.to("cuda", torch.float32).eval()
    rounds: agreement.Rounds = []
    for requests in agreement.requests(count):
        rounds.append([])
        for prompt, new, biases in requests:
            [(forced, bias)] = biases.items()
            tokens = torch.tensor([prompt + [forced] * (new - 1)], device=model.device)
            logits = model(tokens, logits_to_keep=new, use_cache=False).logits[0]
            logits[:, forced] += bias
            values, likeliest = (part.tolist() for part in logits.log_softmax(-1).topk(20))
            rounds[-1] += map(dict, map(zip, likeliest, values))
    return rounds, 0
