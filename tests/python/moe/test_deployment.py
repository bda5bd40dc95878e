"""The names of the files and the flags to serve with, from the real engines' own code."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("triton")

import torch

from wavetune import InputError
from wavetune._device import Device
from wavetune._moe.batch import uniform_batch
from wavetune._moe.command import open_engine
from wavetune._moe.deployment import as_served
from wavetune._moe.job import Layer, Precision, read_job, read_precision

H200 = Device("NVIDIA H200", sms=132, architecture="sm_90")
SIZES = {"num_hidden_layers": 2, "num_attention_heads": 32, "vocab_size": 64, "hidden_act": "silu"}
QWEN = SIZES | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "hidden_size": 2048,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
DEEPSEEK = SIZES | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "hidden_size": 7168,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
}
GLM = DEEPSEEK | {"architectures": ["Glm4MoeForCausalLM"], "n_routed_experts": 160}
BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


def compressed(strategy, bits=8, **more):
    weights = {"type": "float", "num_bits": bits, "strategy": strategy, **more}
    group = {"weights": weights, "input_activations": {"type": "float", "num_bits": 8}}
    scheme = {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}
    return {"quantization_config": scheme}


@pytest.fixture
def served(command, tmp_path, capsys):
    """The file's name without the GPU's, the flags, and the layer."""
    echo = tmp_path / "echo"
    echo.write_text('#!/bin/sh\nprintf %s "$4"\n')
    echo.chmod(0o755)

    def run(release, fields, options):
        package = Path(os.environ.get("WAVETUNE_RELEASES", ""), release)
        if not package.is_dir():
            pytest.skip(f"WAVETUNE_RELEASES has no {release}")
        (tmp_path / "config.json").write_text(json.dumps(fields))
        words = [command, "moe", tmp_path, "--python", echo, "--package", package, *options.split()]
        text = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
        job, flags = as_served(read_job(text), H200)
        assert "warning" not in capsys.readouterr().err
        name = open_engine(job, SimpleNamespace(device=H200)).file_name.replace(
            ",device_name=NVIDIA_H200", ""
        )
        return name.removesuffix(".json").replace(" ", ""), " ".join(flags), job.layer

    return run


@pytest.mark.parametrize(
    ("fields", "options", "name", "flags"),
    [
        (QWEN, "", "E=128,N=768", ""),
        (QWEN, "--tp 8 --ep 8", "E=16,N=768", "--tensor-parallel-size 8 --enable-expert-parallel"),
        (QWEN, "--ep 4", "E=32,N=768", "--data-parallel-size 4 --enable-expert-parallel"),
        (QWEN, "--dtype fp8", "E=128,N=768,dtype=fp8_w8a8", "--quantization fp8"),
        (DEEPSEEK | {"id2label": dict.fromkeys(range(30_000), "x")}, "", "E=256,N=2048", ""),
    ],
)
@pytest.mark.parametrize("release", ["vllm-0.26.0", "vllm-0.35.0"])
def test_vllm_is_told_to_use_its_triton_kernel(served, release, fields, options, name, flags):
    assert served(release, fields, options)[:2] == (name, f"--moe-backend triton {flags}".strip())


@pytest.mark.parametrize(
    ("tp", "width", "block"), [(2, 384, 128), (4, 192, 64), (8, 96, 32), (16, 128, 128)]
)
def test_vllm_refines_or_pads_what_is_no_multiple_of_the_block(served, tp, width, block):
    name, _, layer = served("vllm-0.35.0", QWEN | BLOCKS, f"--tp {tp}")
    assert name == f"E=128,N={width},dtype=fp8_w8a8,block_shape=[{block},{block}]"
    assert layer.up_width == 2 * width


@pytest.mark.parametrize(
    ("release", "fields", "options", "complaint"),
    [
        ("vllm-0.26.0", BLOCKS, "--tp 4", "192 columns .* try --ep 4"),
        ("sglang-1.0.1", BLOCKS, "--tp 4", "192 columns .* try --ep 4"),
        ("vllm-0.35.0", compressed("block", block_structure=[128, 128]), "--tp 4", "192 columns"),
        ("vllm-0.26.0", {}, "--tp 8 --ep 2", "both ways.* give --ep 8"),
        ("vllm-0.35.0", {}, "--tp 8 --ep 2", "both ways.* give --ep 8"),
    ],
)
def test_what_the_engine_cannot_serve_is_refused(served, release, fields, options, complaint):
    with pytest.raises(InputError, match=complaint):
        served(release, QWEN | fields, options)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (compressed("channel"), ""),
        (compressed("channel"), "--dtype fp8"),
        ({}, "--dtype fp8 --per-channel"),
    ],
)
def test_sglang_names_scales_for_each_channel(served, fields, options):
    name, flags, _ = served("sglang-1.0.1", QWEN | fields, f"--tp 2 {options}")
    assert name == "E=128,N=384,dtype=fp8_w8a8,per_channel_quant=True"
    assert ("--quantization w8a8_fp8" in flags) == (not fields)


@pytest.mark.parametrize(
    ("fields", "options", "experts", "top_k", "disabled"),
    [
        (DEEPSEEK | BLOCKS, "--tp 8", 257, 9, False),
        (GLM, "--tp 8", 161, 9, False),
        (DEEPSEEK | BLOCKS, "--tp 8 --ep 8", 32, 8, True),
        (DEEPSEEK | {"n_routed_experts": 64}, "", 64, 8, True),
        (DEEPSEEK | {"architectures": ["Unheard"]}, "", 256, 8, True),
        (GLM, "--set n_routed_experts=161 --set num_experts_per_tok=9", 161, 9, False),
        (QWEN, "--tp 8 --ep 2", 64, 8, False),
    ],
)
def test_sglang_counts_the_shared_expert_or_is_told_not_to(
    served, fields, options, experts, top_k, disabled
):
    name, flags, layer = served("sglang-1.0.1", fields, options)
    assert name.startswith(f"E={experts},")
    assert (layer.top_k, "--disable-shared-experts-fusion" in flags) == (top_k, disabled)


def test_a_fused_shared_expert_takes_every_token():
    rows = uniform_batch(Layer(9, 9, 3, 8, 8, 4, shared=1), 50, torch.device("cpu")).group_rows()
    assert (rows[-1], sum(rows)) == (50, 150)


def test_the_type_comes_from_the_config_and_its_settings(served):
    assert read_precision({"torch_dtype": "float16"}) == Precision("fp16")
    assert read_precision(BLOCKS) == Precision("fp8", (128, 128))
    assert read_precision(BLOCKS, "bf16") == Precision("bf16")
    assert read_precision(compressed("tensor")) == Precision("fp8")
    with pytest.raises(InputError, match="compressed-tensors"):
        read_precision(compressed("channel", bits=4))
    name, _, _ = served("vllm-0.35.0", QWEN, '--set quantization_config={"quant_method":"fp8"}')
    assert name == "E=128,N=768,dtype=fp8_w8a8"
