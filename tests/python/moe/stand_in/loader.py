"""A loader with the engines' interface. The name of its package says which of them it acts as."""

import functools
import json
import os
from pathlib import Path

import triton

FLAT = __name__.startswith("vllm")


def get_config_file_name(E, N, dtype):
    return f"E={E},N={N}{f',dtype={dtype}' if dtype else ''}.json"


@functools.cache
def get_moe_configs(name):
    own = Path(__file__).parent
    if FLAT:
        folders = [Path(os.environ.get("VLLM_TUNED_CONFIG_FOLDER", own)), own]
    else:
        version = triton.__version__.replace(".", "_")
        folders = [Path(os.environ.get("SGLANG_MOE_CONFIG_DIR", own), f"configs/triton_{version}")]
    for path in (folder / name for folder in folders):
        if path.exists() and not os.environ.get("VLLM_BATCH_INVARIANT"):
            body = json.loads(path.read_text())
            return {int(key): body[key] for key in body if not (FLAT and key == "triton_version")}
    return {}


def get_default_config(M):
    tile = {"BLOCK_SIZE_M": 16 if M <= 20 else 64, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64}
    return tile | {"GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}


def try_get_optimal_moe_config(w2_shape, dtype, M):
    def nearest(name):
        configs = get_moe_configs(name)
        return configs[sorted(configs, key=lambda key: abs(key - M))[0]] if configs else None

    name = get_config_file_name(w2_shape[0], w2_shape[2], dtype)
    up = nearest(name) or get_default_config(M)
    return up if FLAT else (up, (nearest(name.replace(".json", "_down.json")), None))
