#include "ops/paged_attention/op.hpp"

#include "ops/fp8.hpp"
#include "ops/operands.hpp"
#include "ops/paged_attention/family.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

enum Helper : std::uint8_t { kScheduler, kMerge };

/// All that any of the calls takes. Those of one plan must give the same batch and config.
struct Arguments : PagedBatch, PagedLayer {
  std::int64_t config = kPicked;
  const std::int32_t* query_starts = nullptr;
  const std::int32_t* kv_lens = nullptr;
  void* new_schedule = nullptr;
};

template <typename Action>
OpCall call(const std::string& name, Action action) {
  return make_call<Arguments>(name,
                              [=](Runner& runner, const Arguments& x, Stream stream) {
                                return action(PagedRun(runner, x, x.config), x, stream);
                              },
                              {WAVETUNE_FIELD(sequences),
                               WAVETUNE_FIELD(tokens),
                               WAVETUNE_FIELD(heads),
                               WAVETUNE_FIELD(kv_heads),
                               WAVETUNE_FIELD(head_dim),
                               WAVETUNE_FIELD(max_q_len),
                               WAVETUNE_FIELD(max_kv_len),
                               WAVETUNE_FIELD(window),
                               WAVETUNE_FIELD(fp8_cache),
                               WAVETUNE_FIELD(config),
                               WAVETUNE_FIELD(query_starts),
                               WAVETUNE_FIELD(kv_lens),
                               WAVETUNE_FIELD(new_schedule),
                               WAVETUNE_FIELD(q),
                               WAVETUNE_FIELD(k_cache),
                               WAVETUNE_FIELD(v_cache),
                               WAVETUNE_FIELD(out),
                               WAVETUNE_FIELD(block_table),
                               WAVETUNE_FIELD(block_table_columns),
                               WAVETUNE_FIELD(block_table_stride),
                               WAVETUNE_FIELD(pages),
                               WAVETUNE_FIELD(page_size),
                               WAVETUNE_FIELD(schedule),
                               WAVETUNE_FIELD(workspace),
                               WAVETUNE_FIELD(type),
                               WAVETUNE_FIELD(scale),
                               WAVETUNE_FIELD(soft_cap),
                               WAVETUNE_FIELD(k_scale),
                               WAVETUNE_FIELD(v_scale),
                               WAVETUNE_FIELD(sinks),
                               WAVETUNE_FIELD(sinks_type),
                               WAVETUNE_FIELD(q_strides.token),
                               WAVETUNE_FIELD(q_strides.head),
                               WAVETUNE_FIELD(out_strides.token),
                               WAVETUNE_FIELD(out_strides.head),
                               WAVETUNE_FIELD(k_strides.page),
                               WAVETUNE_FIELD(k_strides.token),
                               WAVETUNE_FIELD(k_strides.head),
                               WAVETUNE_FIELD(v_strides.page),
                               WAVETUNE_FIELD(v_strides.token),
                               WAVETUNE_FIELD(v_strides.head)});
}

std::vector<OpCall> calls() {
  return {call("paged_schedule_bytes", [](const PagedRun& run, const Arguments&,
                                          Stream) { return run.launch().schedule_bytes(); }),
          call("paged_workspace_bytes", [](const PagedRun& run, const Arguments&,
                                           Stream) { return run.launch().workspace_bytes(); }),
          call("paged_schedule",
               [](const PagedRun& run, const Arguments& x, Stream stream) {
                 run.schedule(x.query_starts, x.kv_lens, x.new_schedule, stream);
               }),
          call("paged_attention", [](const PagedRun& run, const Arguments& x, Stream stream) {
            run.attend(x, stream);
          })};
}

Variant variant(const Config& config, const Config& traits) {
  return PagedVariant{.head_dim = static_cast<int>(traits.at("head_dim"))}.with(config);
}

std::vector<Config> space(const Target& target) {
  return configs_of(paged_space(target.device, static_cast<int>(target.traits.at("head_dim")),
                                target.type == DataType::fp8));
}

std::vector<Program> helpers(DataType type) {
  if (type == DataType::fp8) return {};
  return {paged_schedule_program(), paged_merge_program(type)};
}

}  // namespace

const Op& paged_attention_op =
    register_op({.name = "paged_attention",
                 .title = PagedVariant::kTitle,
                 .types = {DataType::bf16, DataType::fp16, DataType::fp8},
                 .traits = {{"head_dim", {128, 64, 96, 256}}},
                 .family = paged_family,
                 .variant = variant,
                 .space = space,
                 .default_rule = paged_rule,
                 .harness = paged_harness,
                 .helpers = helpers,
                 .calls = calls()});

Problem paged_problem(const PagedBatch& x, std::int64_t config) {
  validate_paged_batch(x);
  // A captured decode is replayed with any number of keys. Over many, all configs wait for memory
  // alike, so it gets the one that is best over few.
  constexpr std::int64_t kDecodeKeys = 1024;
  const auto some = [](std::int64_t count) { return std::max<std::int64_t>(count, 1); };
  // Both 16-bit types share a table, so the pick holds for either.
  return {.type = x.fp8_cache ? DataType::fp8 : DataType::bf16,
          .traits = {x.head_dim},
          .point = {some(x.sequences), some(x.tokens), x.heads, x.kv_heads, x.head_dim,
                    some(std::min(x.max_q_len, x.tokens)),
                    only_decodes(x) ? kDecodeKeys : some(x.max_kv_len),
                    std::min(x.window, kLongestSide)},
          .config = config};
}

PagedRun::PagedRun(Runner& runner, const PagedBatch& batch, std::int64_t config)
    : runner_(runner),
      problem_(paged_problem(batch, config)),
      launch_(runner.device(), runner.variant(problem_).as<PagedVariant>(), batch) {}

void PagedRun::schedule(const std::int32_t* query_starts, const std::int32_t* kv_lens,
                        void* schedule, Stream stream) const {
  if (is_empty(launch_.batch())) return;
  validate_array("query_starts", query_starts, 4);
  validate_array("kv_lens", kv_lens, 4);
  validate_array("schedule", schedule);
  runner_.helper(kScheduler, DataType::bf16)
      .launch({}, stream, launch_.scheduling(query_starts, kv_lens, schedule));
}

void PagedRun::attend(const PagedLayer& layer, Stream stream) const {
  if (is_empty(launch_.batch())) return;
  validate_result_type(PagedVariant::kTitle, layer.type);
  const CompiledKernel& merge = runner_.helper(kMerge, layer.type);
  validate_paged_layer(launch_.batch(), layer);
  Problem problem = problem_;
  problem.type = cache_type(launch_.batch(), layer);
  launch_.attend(runner_.pick(problem).kernel, merge, layer, stream);
}

}  // namespace wavetune::detail
