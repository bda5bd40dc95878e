"""vLLM's own worker wrapper, loader, models and layers, on the CPU.

Its compiled code is absent. What the plug-in leaves to that code is done here in PyTorch, and a
call that reaches FlashAttention or vLLM's expert kernel fails.
"""

import tempfile
from itertools import accumulate

import torch
import vllm.plugins
from vllm import _custom_ops, envs
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor import custom_op
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.fused_moe.oracle import fp8
from vllm.model_executor.layers.fused_moe.router import fused_topk_router
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models import registry as models
from vllm.v1.attention import selector
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends import flash_attn, registry
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.worker.worker_base import WorkerBase, WorkerWrapperBase

PAGE, PAGES, PADDING = 16, 24, 3


def write_cache(key, value, key_cache, value_cache, slots, dtype, k_scale, v_scale):
    if dtype.startswith("fp8"):
        key, value = (
            to_fp8(*pair)[0].view(torch.uint8) for pair in ((key, k_scale), (value, v_scale))
        )
    key_cache[slots // PAGE, slots % PAGE] = key[: len(slots)]
    value_cache[slots // PAGE, slots % PAGE] = value[: len(slots)]


def route(weights, ids, _, logits, renormalize=False):
    weights[:], ids[:] = logits.float().softmax(-1).topk(ids.shape[1])
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids


def to_fp8(x, scale=None, **_):
    scale = x.abs().max().float().reshape(1) / 448 if scale is None else scale
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


models._run_in_subprocess = lambda inspect: inspect()
flash_attn.reshape_and_cache_flash = write_cache
fused_topk_router.vllm_topk_softmax = route
_custom_ops.scaled_fp8_quant = to_fp8


def forget_plugins(monkeypatch):
    monkeypatch.setattr(vllm.plugins, "plugins_loaded", False)
    monkeypatch.setattr(WorkerWrapperBase, "init_device", WorkerWrapperBase.init_device)
    monkeypatch.setattr(fp8, "_get_priority_backends", fp8._get_priority_backends)
    envs.environment_variables.pop("WAVETUNE_LAYERS", None)
    custom_op.op_registry_oot.clear()
    registry.AttentionBackendEnum.FLASH_ATTN.clear_override()
    selector._cached_get_attn_backend.cache_clear()


def scheduled(*sequences):
    """A step's orders, from each sequence's past and new tokens."""
    step = SchedulerOutput.make_empty()
    for number, (past, new) in enumerate(sequences):
        step.scheduled_cached_reqs.req_ids.append(str(number))
        step.scheduled_cached_reqs.num_computed_tokens.append(past)
        step.num_scheduled_tokens[str(number)] = new
        step.total_num_scheduled_tokens += new
    return step


def leave_process_group():
    parallel_state.destroy_model_parallel()
    parallel_state.destroy_distributed_environment()


class Worker(WorkerBase):
    def init_device(self):
        ranks = self.parallel_config.world_size
        parallel_state.init_distributed_environment(
            ranks, self.rank, self.distributed_init_method, self.rank, "gloo"
        )
        parallel_state.initialize_model_parallel(ranks)

    def load_model(self):
        with set_current_vllm_config(self.vllm_config):
            self.model = get_model(vllm_config=self.vllm_config)

    def get_model(self):
        return self.model

    def compile_or_warm_up_model(self):
        self.execute_model(scheduled((0, 7)))

    def execute_model(self, scheduler_output):
        return "executed"


class Engine:
    def __init__(self, folder, rank=0, store=None, **options):
        options = {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}} | options
        self.config = EngineArgs(
            str(folder), skip_tokenizer_init=True, max_model_len=128, block_size=PAGE,
            worker_cls="cpu_engine.Worker", **options,
        ).create_engine_config()  # fmt: skip
        store = store or tempfile.mktemp(dir=folder)
        worker = {"vllm_config": self.config, "rank": rank, "local_rank": rank}
        self.worker = WorkerWrapperBase(rpc_rank=rank)
        self.worker.init_worker([worker | {"distributed_init_method": f"file://{store}"}] * 2)
        self.worker.init_device()
        self.worker.load_model()
        self.model = self.worker.get_model()
        for module in self.model.modules():
            vars(module).update(use_fused_embedding=False)
        self.layers = [layer for layer in self.model.modules() if isinstance(layer, Attention)]

    def allocate_cache(self, heads_first=False):
        self.builders = {}
        for layer in self.layers:
            shape = PAGES, layer.num_kv_heads, PAGE, 2 * layer.head_size
            cache = torch.full(shape, torch.nan, dtype=layer.dtype)
            if layer.kv_cache_torch_dtype != layer.dtype:
                cache = cache.to(torch.float8_e4m3fn).view(layer.kv_cache_torch_dtype)
            layer.kv_cache = (
                cache if heads_first else cache.transpose(1, 2).contiguous().transpose(1, 2)
            )
            spec = AttentionSpec(
                block_size=PAGE, num_kv_heads=shape[1], head_size=layer.head_size, dtype=layer.dtype
            )
            with set_current_vllm_config(self.config):
                self.builders[layer.layer_name] = layer.get_attn_backend().get_builder_cls()(
                    spec, [layer.layer_name], self.config, torch.device("cpu")
                )

    def batch(self, chunks, pages):
        """`chunks` has each sequence's new positions, and `pages` its row of the block table."""
        table = torch.tensor(pages, dtype=torch.int32)
        starts = torch.tensor([0, *accumulate(map(len, chunks))], dtype=torch.int32)
        slots = [pages[i][p // PAGE] * PAGE + p % PAGE for i, c in enumerate(chunks) for p in c]
        return CommonAttentionMetadata(
            query_start_loc=starts, query_start_loc_cpu=starts, num_reqs=len(chunks),
            seq_lens=torch.tensor([chunk.stop for chunk in chunks], dtype=torch.int32),
            num_actual_tokens=len(slots), max_query_len=max(map(len, chunks)),
            max_seq_len=max(chunk.stop for chunk in chunks), block_table_tensor=table,
            slot_mapping=torch.tensor(slots),
        )  # fmt: skip

    @torch.inference_mode()
    def step(self, prompts, chunks, pages, passes=1):
        """The logits of the new tokens, from a batch that is padded as for a graph."""
        batch = self.batch(chunks, pages)
        # All layers share the metadata of the first, as those of one cache group do.
        metadata = next(iter(self.builders.values())).build(0, batch)
        ids = [prompts[i][p] for i, chunk in enumerate(chunks) for p in chunk] + [0] * PADDING
        positions = [p for chunk in chunks for p in chunk] + [0] * PADDING
        for _ in range(passes):
            with set_forward_context(
                dict.fromkeys(self.builders, metadata), self.config,
                slot_mapping=dict.fromkeys(self.builders, batch.slot_mapping),
            ):  # fmt: skip
                hidden = self.model(torch.tensor(ids), torch.tensor(positions))
        return self.model.compute_logits(hidden[:-PADDING])
