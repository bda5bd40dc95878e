"""`wavetune shapes` against the weights that transformers builds on the meta device."""

import csv
import math
import os
import re
import subprocess

import pytest

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

MODELS = [
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "phi", "starcoder2"),
    *("arcee", "bitnet", "gemma", "gemma3", "glm4", "llama", "phi3", "qwen3", "smollm3"),
    *("gpt_oss", "granitemoeshared", "llama4", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"),
    *("afmoe", "deepseek_v3", "glm_moe_dsa", "minicpm3", "qwen3_5_moe", "qwen3_next"),
]
NOT_PRODUCTS = re.compile("embed|wte|wpe|lm_head|conv1d|bias|norm")


@pytest.mark.parametrize("model_type", MODELS)
def test_the_products_hold_exactly_the_models_weights(model_type, tmp_path):
    config = transformers.AutoConfig.for_model(model_type)
    (tmp_path / "config.json").write_text(config.to_json_string(use_diff=False))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config.get_text_config())
    weights = [
        tuple(weight.shape)
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and not NOT_PRODUCTS.search(name)
    ]

    command = [os.environ.get("WAVETUNE_COMMAND", "wavetune"), "shapes", tmp_path]
    listed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "not understood" not in listed.stderr
    products = [
        (int(row["count"]) * int(row["experts"] or 1), int(row["n"]), int(row["k"]))
        for row in csv.DictReader(listed.stdout.splitlines())
        if row["n"] and row["layer"] != "lm_head"
    ]
    assert sum(map(math.prod, products)) == sum(map(math.prod, weights))
    assert {k for _, _, k in products} <= {side for shape in weights for side in shape[-2:]}
