"""Turns a saved transformers model into an FP8 checkpoint, in the formats that are published."""

import json

import safetensors.torch
import torch


def compressed(weights, activations, **more):
    number = {"type": "float", "num_bits": 8, "symmetric": True}
    inputs = {"strategy": activations, "dynamic": activations != "tensor"}
    inputs["group_size"] = 128 if activations == "group" else None
    group = {
        "targets": ["Linear"],
        "weights": number | {"strategy": weights, "dynamic": False, **more},
        "input_activations": number | inputs,
    }
    scheme = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    return scheme | {"config_groups": {"group_0": group}}


def native(activations, block=None):
    return {"quant_method": "fp8", "activation_scheme": activations, "weight_block_size": block}


# Each one's `quantization_config`, and the rows and columns that share a scale, with 0 for all.
SCHEMES = {
    "blocks": (native("dynamic", [128, 128]), 128, 128),
    "static": (native("static"), 0, 0),
    "dynamic": (native("dynamic"), 0, 0),
    "compressed blocks": (compressed("block", "group", block_structure=[128, 128]), 128, 128),
    "compressed channels": (compressed("channel", "token"), 1, 0),
    "compressed static": (compressed("tensor", "tensor"), 0, 0),
}


def quantize(folder, name):
    """The routers and the output layer stay as they are."""
    scheme, rows, columns = SCHEMES[name]
    is_native = scheme["quant_method"] == "fp8"
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for key in [key for key in tensors if key.endswith("_proj.weight")]:
        weight = tensors[key].float()
        parts = weight.unflatten(1, (-1, columns or weight.shape[1]))
        parts = parts.unflatten(0, (-1, rows or len(weight)))
        most = parts.abs().amax((1, 3), keepdim=True)
        # Scales far apart, so that one in the wrong place shows.
        scale = most / 448 * (1 + 7 * torch.rand_like(most))
        tensors[key] = (parts / scale).view(weight.shape).to(torch.float8_e4m3fn)
        suffix = "_scale_inv" if is_native and rows else "_scale"
        tensors[key + suffix] = scale.squeeze((1, 3)) if rows else scale.reshape(1)
        if "static" in name:
            tensors[key.replace("weight", "input_scale")] = torch.tensor([0.05])
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    kept = ["lm_head", *(key[:-7] for key in tensors if key.endswith("mlp.gate.weight"))]
    config["quantization_config"] = scheme | {
        "modules_to_not_convert" if is_native else "ignore": kept
    }
    (folder / "config.json").write_text(json.dumps(config))
