"""Lists the calls of a language model that transformers builds on the meta device, with no weights.

The command holds this file as text, and runs it in any Python that has transformers. The arguments
are the path of config.json and the `--set` fields as JSON. The last line of output is the JSON that
src/hf_config/built_model.hpp describes.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
# So many units of this size, and how GPUs share the units: whole, split, or split_or_copy.
Part = tuple[int, int, str]

TEXT_SCOPES = ("thinker_config", "llm_config", "language_config", "text_config")
MOST_LAYERS = 4096
MOST_SECONDS = 120
OTHER_TOWERS = re.compile(r"vision|visual|audio|image|(^|\.)mtp(\.|$)")
NOT_PRODUCTS = re.compile(r"embed|bias|A_log|norm|conv|(^|\.)(wte|wpe)\.")

# The first that matches "KIND path" gives a product's name and how GPUs share it. KIND is that of
# the mixer that it is in. A block's products of one name are fused, and are listed in this order.
ROLES = (
    (r"latent .*\.(q_a_proj|kv_a_proj_with_mqa)", "qkv_down", "whole"),
    (r"latent .*(?<!indexer)\.q_b_proj", "q_up", "rows"),
    (r"latent .*\.q_proj", "q", "rows"),
    (r"latent .*\.kv_b_proj", "kv_up", "rows"),
    (r".*indexer\.wq_b", "index_q", "whole"),
    (r".*indexer\.wk", "index_k", "whole"),
    (r".*indexer\.weights_proj", "index_weights", "whole"),
    (r".*\.indexer\..*", "", "whole"),
    (r"attention .*\.(q_proj|query|q|gate_proj)", "qkv", "heads"),
    (r"attention .*\.([kv]_proj|key|value|k|v)", "qkv", "kv_heads"),
    (r"attention .*\.(qkv_proj|query_key_value|c_attn|Wqkv|qkv)", "qkv", "all_heads"),
    (r"(attention|latent) .*\.(o_proj|out_proj|dense|c_proj|o|wo)", "out", "columns"),
    (r"delta .*\.in_proj_(qkvz|qkv|z)", "linear_qkvz", "rows"),
    (r"delta .*\.in_proj_(ba|b|a)", "linear_gates", "rows"),
    (r"delta .*\.out_proj", "linear_out", "columns"),
    (r"mamba .*\.in_proj", "mamba_in", "mamba"),
    (r"mamba .*\.out_proj", "mamba_out", "columns"),
    (r"other .*\.(gate|router)(\.(layer|gate|proj|wg|linear|classifier))?", "router", "whole"),
    (r"other .*(\.gate\.|\.router\.|norm).*", "", "whole"),
    (r"other .*\.(gate_proj|gate_up_proj|input_linear|w1|w3|v1)", "gate_up", "rows"),
    (r"other .*\.(up_proj|fc1|c_fc|dense_h_to_4h|fc_in)", "up", "rows"),
    (r"other .*\.(down_proj|output_linear|w2|fc2|c_proj|dense_4h_to_h|fc_out)", "down", "columns"),
    (r"other .*\.shared_expert_gate", "shared_gate", "whole"),
)
ORDER = [
    *("qkv_down", "kv_down", "q_up", "q", "kv_up", "index_q", "index_k", "index_weights", "qkv"),
    *("attention", "out", "linear_qkvz", "linear_gates", "linear_out", "mamba_in", "mamba_out"),
    *("gate_up", "up", "down", "router", "expert_gate_up", "expert_up", "expert_down"),
    *("shared_gate_up", "shared_up", "shared_down", "shared_gate"),
]


class Unknown(Exception):
    """Why the config's fields must be read instead."""


class Weight(NamedTuple):
    path: str
    n: int
    k: int
    experts: int = 0


def first(names: str, *owners: Any) -> Any:
    values = (getattr(owner, name, None) for owner in owners for name in names.split())
    return next((value for value in values if isinstance(value, int) and value > 0), 0)


def without_code(value: Any) -> Any:
    """Drops the fields that name code to load: the model's own, a kernel's or a quantiser's."""
    if not isinstance(value, dict):
        return value
    loads = re.compile("auto_map|quantization_config|.*_implementation.*")
    return {key: without_code(item) for key, item in value.items() if not loads.fullmatch(key)}


def text_config(fields: Json, settings: Json) -> Any:
    import transformers

    scopes = [without_code(fields)]
    while inner := next(filter(None, map(scopes[-1].get, TEXT_SCOPES)), None):
        scopes.append(inner)
    scopes[-1].update(without_code(settings))
    known = [s for s in scopes if s.get("model_type") in transformers.CONFIG_MAPPING]
    if not known:
        raise Unknown(f"transformers {transformers.__version__} does not know its model_type")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(known[0]))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config = config.get_text_config()
    for name in settings:
        if not hasattr(type(config)(), name):
            raise Unknown(f"transformers' model would not heed --set {name}")
    if config.is_encoder_decoder or first("num_hidden_layers", config) > MOST_LAYERS:
        raise Unknown("it is no decoder of a usual size")
    return config


def build(config: Any) -> Any:
    import torch
    import transformers

    causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    with torch.device("meta"):
        return auto.from_config(config, attn_implementation="eager", trust_remote_code=False)


@functools.cache
def takes_softmax(kind: Any) -> bool:
    """Linear attention has the same projections as attention, so only its code tells."""
    code = inspect.getsource(kind)
    return re.search("attention_interface|softmax|scaled_dot_product", code) is not None


def mixer_kind(module: Any) -> str | None:
    name = type(module).__name__
    if name.endswith("GatedDeltaNet"):
        return "delta"
    if hasattr(module, "in_proj") and hasattr(module, "A_log"):
        return "mamba"
    if not re.search("(Attention|Attn|MLA)(?!.*Layer)", name):
        return None
    if not takes_softmax(module.__class__):
        return "unknown"
    return "latent" if hasattr(module, "kv_b_proj") else "attention"


class Lister:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.modules = {p: m for p, m in model.named_modules() if not OTHER_TOWERS.search(p)}
        self.mixers = {p: kind for p, m in self.modules.items() if (kind := mixer_kind(m))}
        self.unlisted: set[str] = set()
        self.unsplit: set[str] = set()
        self.weights = list(self._stacked(self._weights()))

    def _weights(self) -> Iterator[Weight]:
        head, hidden = self.model.get_output_embeddings(), first("hidden_size", self.config)
        for path, module in self.modules.items():
            kind = type(module).__name__
            if module is head or re.search(r"Embedding|Conv\dd", kind):
                continue
            for name, weight in module.named_parameters(recurse=False):
                own = path if name == "weight" else f"{path}.{name}"
                shape = tuple(weight.shape)
                is_matrix = kind.endswith("Linear") and name == "weight"
                if not is_matrix and (sum(s > 1 for s in shape) < 2 or NOT_PRODUCTS.search(own)):
                    continue
                if len(shape) == 2 and name == "weight":
                    yield Weight(own, *(shape[::-1] if kind == "Conv1D" else shape))
                elif len(shape) == 2 and kind == "DbrxExpertGLU":
                    width = shape[0] // module.moe_num_experts
                    sides = (shape[1], width) if name == "w2" else (width, shape[1])
                    yield Weight(own, *sides, module.moe_num_experts)
                elif len(shape) == 3 and "Expert" in kind and "shared" not in path:
                    experts, n, k = shape
                    # The hidden size is the first product's k, and the second's n.
                    usual, other = (n, k) if self._role(own)[0] == "down" else (k, n)
                    turned = getattr(module, "is_transposed", usual != hidden == other)
                    yield Weight(own, *((k, n) if turned else (n, k)), experts)
                else:
                    self.unlisted.add(local_name(own))

    @staticmethod
    def _stacked(weights: Iterator[Weight]) -> Iterator[Weight]:
        """Experts that are modules of their own become one weight."""
        counts: dict[Weight, int] = {}
        for weight in weights:
            path = re.sub(r"\.experts\.\d+\.", ".experts.", weight.path)
            if path == weight.path:
                yield weight
            else:
                key = weight._replace(path=path)
                counts[key] = counts.get(key, 0) + 1
        yield from (weight._replace(experts=count) for weight, count in counts.items())

    def _mixer_of(self, path: str) -> str:
        while path and path not in self.mixers:
            path = path.rpartition(".")[0]
        return path

    def _role(self, path: str) -> tuple[str, str]:
        text = f"{self.mixers.get(self._mixer_of(path), 'other')} {path}"
        for pattern, name, sharing in ROLES:
            if re.fullmatch(pattern, text):
                return name or local_name(path), sharing
        for pattern, style in (self.config.base_model_tp_plan or {}).items():
            sharing = {"colwise": "rows", "rowwise": "columns"}.get(style, "")
            if sharing and re.search(pattern.replace("*", r"\d+") + "$", path):
                return local_name(path), sharing
        return local_name(path), "unknown"

    def _attention(self, path: str) -> Json | None:
        module, config = self.modules[path], self.config
        inside = [weight for weight in self.weights if weight.path.startswith(f"{path}.")]
        own = {self._role(weight.path): weight for weight in inside}
        size = first("qk_head_dim head_dim head_size attention_head_size", module, config)
        value_size = first("v_head_dim", module) or size
        if not size:
            return None
        out = own.get(("out", "columns"))
        heads = (
            out.k // value_size if out else first("num_heads num_attention_heads", module, config)
        )
        if self.mixers[path] == "latent":
            kv_heads = heads
        elif fused := own.get(("qkv", "all_heads")):
            kv_heads = (fused.n - heads * size) // (size + value_size)
        elif keys := [weight for weight in inside if weight.path.endswith(".k_proj")]:
            kv_heads = min(keys, key=lambda weight: len(weight.path)).n // size
        else:
            kv_heads = heads // (first("num_key_value_groups", module) or 1)
        if not heads or kv_heads <= 0 or heads % kv_heads:
            return None
        sizes = {"heads": heads, "kv_heads": kv_heads, "head_dim": size, "v_head_dim": value_size}
        return {"name": "attention", **sizes, "window": self._window(path)}

    def _window(self, path: str) -> int:
        config, layer = self.config, re.search(r"\.(\d+)\.", path)
        types = getattr(config, "layer_types", None) or getattr(config, "attention_layers", None)
        kind = types[int(layer[1])] if types and layer and int(layer[1]) < len(types) else "sliding"
        if "chunked" in kind:
            return int(first("attention_chunk_size", config))
        if not re.search("sliding|local", kind):
            if not re.fullmatch("(full_)?attention|global|hybrid", kind):
                self.unlisted.add(f"which keys {kind} sees")
            return 0
        module = self.modules[path]
        owner = module if hasattr(module, "sliding_window") else config
        return int(first("sliding_window window_size attention_window_size", owner))

    def _rows(self, weight: Weight, sharing: str, attention: Json | None) -> list[Part]:
        if sharing == "mamba":
            mixer = self.modules[self._mixer_of(weight.path)]
            groups, state = first("n_groups", mixer), 2 * first("ssm_state_size", mixer)
            copied: list[Part] = [(groups, state, "split_or_copy")] if groups else []
            return [(weight.n - groups * state, 1, "split"), *copied]
        if not sharing.endswith("heads") or attention is None:
            return [
                (weight.n, 1, "whole" if sharing in ("whole", "unknown", "columns") else "split")
            ]
        heads, kv_heads = attention["heads"], attention["kv_heads"]
        kv_rows = kv_heads * (attention["head_dim"] + attention["v_head_dim"])
        kv_rows = {"heads": 0, "kv_heads": weight.n, "all_heads": kv_rows}[sharing]
        queries = (weight.n - kv_rows, 1, "split")
        return [queries, (kv_heads, kv_rows // kv_heads, "split_or_copy")] if heads else [queries]

    def _name(self, weight: Weight, role: str) -> str:
        parent = weight.path.rpartition(".")[0]
        owner = self.modules.get(parent)
        if role == "qkv_down" and getattr(owner, "q_a_proj", None) is None:
            return "kv_down"
        if role not in ("gate_up", "up", "down"):
            return role
        if role == "up" and getattr(owner, "gate_proj", None) is not None:
            role = "gate_up"
        return (
            f"expert_{role}" if weight.experts else f"shared_{role}" if "shared" in parent else role
        )

    def _top_k(self, weight: Weight) -> int:
        layer = layer_of(weight.path)
        near = self.model.get_submodule(layer).modules()
        return int(
            first("top_k num_experts_per_tok top_k_experts moe_topk moe_top_k", *near, self.config)
        )

    def calls(self) -> list[Json]:
        attentions = {}
        calls: dict[tuple[str, str, str, int], Json] = {}
        for path, kind in self.mixers.items():
            if kind in ("attention", "latent"):
                attentions[path] = self._attention(path)
                if found := attentions[path]:
                    calls[layer_of(path), path, "attention", 0] = found
                else:
                    self.unlisted.add(local_name(path))
        for weight in self.weights:
            role, sharing = self._role(weight.path)
            name, block = self._name(weight, role), weight.path.rpartition(".")[0]
            if sharing == "unknown":
                self.unsplit.add(name)
            call = calls.setdefault(
                (layer_of(weight.path), block, name, weight.k),
                {
                    "name": name,
                    "path": weight.path,
                    "layer": int(layer_of(weight.path).rpartition(".")[2] or 0),
                    "n": [],
                    "k": [(weight.k, 1, "split" if sharing == "columns" else "whole")],
                },
            )
            call["n"] += self._rows(weight, sharing, attentions.get(self._mixer_of(weight.path)))
            if weight.experts:
                call |= {"experts": weight.experts, "top_k": self._top_k(weight)}
        layers = {layer: i for i, layer in enumerate(dict.fromkeys(map(layer_of, self.modules)))}
        ranks = {name: i for i, name in enumerate(ORDER)}
        keys = sorted(calls, key=lambda key: (layers[key[0]], ranks.get(key[2], len(ORDER))))
        return [calls[key] for key in keys]

    def head(self) -> tuple[int, int]:
        head = self.model.get_output_embeddings()
        if head is None:
            return first("vocab_size", self.config), first("hidden_size", self.config)
        words, width = head.weight.shape
        return words, width


def layer_of(path: str) -> str:
    found = re.match(r".*?\.\d+(?=\.|$)", path)
    return found[0] if found else ""


def local_name(path: str) -> str:
    return path.removeprefix(layer_of(path)).removeprefix("model").lstrip(".")


def describe(fields: Json, settings: Json) -> Json:
    try:
        import transformers

        lister = Lister(build(text_config(fields, settings)))
        calls = lister.calls()
        if not calls or any(call.get("top_k") == 0 for call in calls):
            raise Unknown("the layers of transformers' model are not understood")
        return {
            "transformers": transformers.__version__,
            "calls": calls,
            "lm_head": lister.head(),
            "unlisted": sorted(lister.unlisted),
            "unsplit": sorted(lister.unsplit),
        }
    except Unknown as reason:
        return {"unknown": str(reason)}
    except ModuleNotFoundError as error:
        return {"unknown": f"{sys.executable} has no package {error.name}"}
    except Exception as error:
        return {"unknown": f"transformers cannot build it ({error!r:.200})"}


if __name__ == "__main__":
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", TRANSFORMERS_VERBOSITY="error")
    signal.alarm(MOST_SECONDS)
    config_fields = json.loads(Path(sys.argv[1]).read_bytes())
    print(f"\n{json.dumps(describe(config_fields, json.loads(sys.argv[2])))}")
