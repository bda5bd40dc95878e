"""Both ways of `wavetune shapes`, against the weights that transformers builds."""

import csv
import json
import math
import os
import re
import runpy
import subprocess
import sys

import pytest

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")

COMMAND = os.environ.get("WAVETUNE_COMMAND", "wavetune")
# The types that the field reader is said to know.
READ = [
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "phi", "starcoder2", "mistral"),
    *("arcee", "bitnet", "gemma", "gemma3", "glm4", "llama", "phi3", "qwen2", "qwen3", "smollm3"),
    *("gpt_oss", "granitemoeshared", "llama4", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"),
    *("afmoe", "deepseek_v3", "glm_moe_dsa", "minicpm3", "qwen3_5_moe", "qwen3_next"),
]
ONLY_BUILT = [
    *("cohere2", "gemma3n_text", "gemma4_text", "gptj", "jamba", "kimi_linear", "lfm2", "mamba2"),
    *("minimax", "nemotron_h", "olmo_hybrid", "opt", "aria_text", "falcon_h1"),
]
NOT_PRODUCTS = re.compile(r"(?<!un)embed|wte|wpe|lm_head|conv1d|conv\.conv|bias|norm|A_log")


def saved(model_type, **fields):
    config = transformers.AutoConfig.for_model(model_type, **fields)
    return json.loads(config.to_json_string(use_diff=False))


def run(folder, fields, *options):
    (folder / "config.json").write_text(json.dumps(fields))
    words = [COMMAND, "shapes", ".", *map(str, options)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    done.rows = list(csv.DictReader(done.stdout.splitlines()))
    return done


@pytest.fixture(scope="module")
def program(root):
    return runpy.run_path(root / "src/hf_config/python/meta_model.py")


@pytest.fixture
def built(program, tmp_path):
    """The option that gives the command an answer from this process, which has imported it all."""

    def answer(fields, **settings):
        (tmp_path / "answer").write_text(json.dumps(program["describe"](fields, settings)) + "\n")
        (tmp_path / "python").write_text("#!/bin/sh\ncat answer\n")
        (tmp_path / "python").chmod(0o755)
        return f"--python={tmp_path}/python"

    return answer


@pytest.mark.parametrize("model_type", READ + ONLY_BUILT)
def test_the_products_hold_exactly_the_models_weights(model_type, built, tmp_path):
    config = transformers.AutoConfig.for_model(model_type).get_text_config()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    weights = [
        tuple(weight.shape)
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and not NOT_PRODUCTS.search(name)
    ]

    fields = saved(model_type)
    python = built(fields)
    listed = run(tmp_path, fields, python)
    assert "took the layers from the model" in listed.stderr
    products = [
        (int(row["count"]) * int(row["experts"] or 1), int(row["n"]), int(row["k"]))
        for row in listed.rows
        if row["n"] and row["layer"] != "lm_head"
    ]
    assert sum(map(math.prod, products)) == sum(map(math.prod, weights))
    assert {k for _, _, k in products} <= {side for shape in weights for side in shape[-2:]}

    read = run(tmp_path, fields, "--fields-only")
    if model_type not in READ:
        assert (
            read.returncode == 2 or f"model_type {model_type.removesuffix('_text')}" in read.stderr
        )
        return
    assert "not understood" not in read.stderr
    for split in ["--tp=1"], ["--tp=8"], ["--tp=4", "--ep=2"]:
        one, other = (run(tmp_path, fields, way, *split) for way in (python, "--fields-only"))
        assert one.returncode == other.returncode
        assert sorted(one.stdout.splitlines()) == sorted(other.stdout.splitlines())


def test_it_builds_the_model_with_the_settings_and_runs_none_of_its_code(tmp_path):
    for name in "torch", "transformers", "json", "modeling":
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    remote = {
        "auto_map": {"AutoConfig": "modeling.Config", "AutoModelForCausalLM": "modeling.Model"}
    }
    fields = saved("llama") | remote | {"quantization_config": {"quant_method": "awq"}}
    done = run(tmp_path, fields, "--python", sys.executable, "--set", "num_hidden_layers=3")
    assert "gemm,qkv,3,12288,4096," in done.stdout
    assert "took the layers" in done.stderr and 'quantised as "awq"' in done.stderr
    assert "warning" not in done.stderr
    assert not (tmp_path / "ran").exists()


def test_both_ways_find_the_layers_that_an_fp8_checkpoint_leaves_alone(built, tmp_path):
    kept = ["model.layers.1.mlp.experts", "model.layers.2.self_attn.o_proj"]
    scheme = {"quant_method": "fp8", "modules_to_not_convert": kept}
    fields = saved("qwen3_moe", num_hidden_layers=12) | {"quantization_config": scheme}
    for way in built(fields), "--fields-only":
        rows = run(tmp_path, fields, way).rows
        assert {row["layer"]: int(row["count"]) for row in rows if row["quantization"]} == {
            "qkv": 12, "out": 11, "expert_gate_up": 11, "expert_down": 11,
        }  # fmt: skip


def test_the_fields_are_read_where_transformers_cannot_help_and_it_says_why(built, tmp_path):
    llama = saved("llama")
    for fields, settings, reason in (
        (llama | {"model_type": "unheard"}, {}, "does not know its model_type"),
        (llama, {"gated_mlp": 0}, "would not heed --set gated_mlp"),
    ):
        done = run(tmp_path, fields, built(fields, **settings))
        assert done.rows and re.search(f"read the config's fields, as .*{reason}", done.stderr)
    assert "absent gave no answer" in run(tmp_path, llama, "--python", "absent").stderr


def test_what_is_not_understood_is_named(built, tmp_path):
    fields = saved("deepseek_v4", num_hidden_layers=4)
    said = run(tmp_path, fields, built(fields), "--tp", 2).stderr
    assert re.search('warning.*"deepseek_v4".*attn_hc.fn.*how GPUs share', said)


def test_only_the_layers_that_have_an_indexer_count(built, tmp_path):
    fields = saved("glm_moe_dsa", num_hidden_layers=12, index_topk_freq=4)
    for way in built(fields), "--fields-only":
        (row,) = (row for row in run(tmp_path, fields, way).rows if row["layer"] == "index_k")
        assert int(row["count"]) == fields["indexer_types"].count("full") < 12


def test_llama4s_full_layers_need_no_list_of_types(built, tmp_path):
    fields = saved("llama4_text", num_hidden_layers=8)
    del fields["layer_types"]
    for way in built(fields), "--fields-only":
        rows = [row for row in run(tmp_path, fields, way).rows if row["heads"]]
        assert {row["window"]: row["count"] for row in rows} == {"8192": "6", "": "2"}
