// Paged attention as the tuner sees it.

#include <map>

#include "base/numbers.hpp"
#include "cuda/memory.hpp"
#include "ops/fp8.hpp"
#include "ops/paged_attention/family.hpp"
#include "ops/paged_attention/op.hpp"
#include "ops/reference.hpp"

namespace wavetune::detail {
namespace {

enum : std::uint8_t { kQ, kK, kV, kOut, kBlockTable, kQueryStarts, kKvLens };

constexpr std::int64_t kPageSize = 16;

/// A shape's sequences, with their pages by turns from the two ends of the cache.
struct Paging : TypicalLengths {
  explicit Paging(const Shape& shape)
      : TypicalLengths(shape), columns(ceil_div(batch.max_kv_len, kPageSize)) {
    for (const std::int64_t keys : kv_lens) {
      first_page.push_back(pages);
      pages += ceil_div(keys, kPageSize);
    }
  }

  [[nodiscard]] std::int64_t page(std::int64_t sequence, std::int64_t column) const {
    const std::int64_t place = first_page[sequence] + column;
    return place % 2 == 0 ? place / 2 : pages - 1 - place / 2;
  }

  std::int64_t columns;
  std::int64_t pages = 0;
  std::vector<std::int64_t> first_page;
};

std::vector<Buffer> buffers(const Shape& shape, DataType cache) {
  const DataType type = result_type(cache);
  validate_paged_batch(paged_batch(shape));
  const auto paging = std::make_shared<const Paging>(shape);
  const PagedBatch& x = paging->batch;
  validate_paged_batch(x);
  const std::int64_t queries = volume({x.tokens, x.heads, x.head_dim});
  const std::int64_t keys = volume({paging->pages, kPageSize, x.kv_heads, x.head_dim});
  const auto indices = [](std::int64_t count, const auto& value) {
    return Buffer{Buffer::Role::input, DataType::int32, count,
                  [=](std::int64_t i) { return static_cast<double>(value(i)); }};
  };
  return {{Buffer::Role::input, type, queries},
          {Buffer::Role::weights, cache, keys},
          {Buffer::Role::weights, cache, keys},
          {Buffer::Role::output, type, queries},
          indices(x.sequences * paging->columns,
                  [=](std::int64_t i) {
                    return paging->page(i / paging->columns, i % paging->columns);
                  }),
          indices(x.sequences + 1, [=](std::int64_t i) { return paging->query_starts[i]; }),
          indices(x.sequences, [=](std::int64_t i) { return paging->kv_lens[i]; })};
}

/// For shapes without a window.
void reference(const Shape& shape, HostBuffers& data) {
  const Paging paging(shape);
  const PagedBatch& x = paging.batch;
  for (std::int64_t i = 0; i < x.sequences * x.heads; ++i) {
    const std::int64_t sequence = i / x.heads;
    const std::int64_t head = i % x.heads;
    const std::int64_t first = paging.query_starts[sequence];
    const std::int64_t queries = paging.query_starts[sequence + 1] - first;
    const std::int64_t keys = paging.kv_lens[sequence];
    const auto query_row = [&](std::int64_t token) { return (first + token) * x.heads + head; };
    const auto key_row = [&](std::int64_t key) {
      const std::int64_t slot =
          paging.page(sequence, key / kPageSize) * kPageSize + key % kPageSize;
      return slot * x.kv_heads + head / (x.heads / x.kv_heads);
    };
    const auto gather = [&](const std::vector<double>& from, std::int64_t count, const auto& row) {
      std::vector<double> rows(count * x.head_dim);
      for (std::int64_t j = 0; j < count; ++j) {
        std::copy_n(&from[row(j) * x.head_dim], x.head_dim, &rows[j * x.head_dim]);
      }
      return rows;
    };
    std::vector<double> out(queries * x.head_dim);
    attend_on_host(gather(data[kQ], queries, query_row).data(),
                   gather(data[kK], keys, key_row).data(), gather(data[kV], keys, key_row).data(),
                   out.data(), {1, 1, 1, queries, keys, x.head_dim, true});
    for (std::int64_t j = 0; j < queries; ++j) {
      std::copy_n(&out[j * x.head_dim], x.head_dim, &data[kOut][query_row(j) * x.head_dim]);
    }
  }
}

/// An engine schedules once for all layers, so that must stay out of the timing. The first launch
/// on a shape, which the tuner does not count, schedules for every config.
class Launcher {
 public:
  explicit Launcher(const Target& target)
      : target_(target),
        base_{.head_dim = static_cast<int>(target.traits.at("head_dim")),
              .fp8 = target.type == DataType::fp8},
        scheduler_(paged_schedule_program()),
        merge_(paged_merge_program(result_type(target.type))) {}

  void operator()(const Launch& call) {
    if (call.shape != shape_) {
      shape_ = call.shape;
      const bool fp8 = paging_.emplace(shape_).batch.fp8_cache = target_.type == DataType::fp8;
      for (auto& [variant, slot] : slots_) slot.launch.reset();
      for (const PagedVariant& variant : paged_space(target_.device, base_.head_dim, fp8))
        scheduled(variant, call);
    }
    const Slot& slot = scheduled(base_.with(call.config), call);
    slot.launch.value().attend(call.kernel, merge_,
                               {.q = call.buffers[kQ],
                                .k_cache = call.buffers[kK],
                                .v_cache = call.buffers[kV],
                                .out = call.buffers[kOut],
                                .block_table = indices(call, kBlockTable),
                                .block_table_columns = paging_.value().columns,
                                .pages = paging_.value().pages,
                                .page_size = kPageSize,
                                .schedule = slot.schedule.data(),
                                .workspace = workspace_.data(),
                                .type = result_type(target_.type)},
                               call.stream);
  }

 private:
  struct Slot {
    std::optional<PagedLaunch> launch;
    DeviceMemory schedule;
  };

  static const std::int32_t* indices(const Launch& call, std::size_t buffer) {
    return static_cast<const std::int32_t*>(call.buffers[buffer]);
  }

  static void reserve(DeviceMemory& memory, std::int64_t bytes) {
    if (memory.bytes() < bytes) memory = DeviceMemory(bytes);
  }

  const Slot& scheduled(const PagedVariant& variant, const Launch& call) {
    Slot& slot = slots_[variant];
    if (slot.launch) return slot;
    const PagedLaunch launch(target_.device, variant, paging_.value().batch);
    reserve(slot.schedule, launch.schedule_bytes());
    reserve(workspace_, launch.workspace_bytes());
    scheduler_.launch({}, call.stream,
                      launch.scheduling(indices(call, kQueryStarts), indices(call, kKvLens),
                                        slot.schedule.data()));
    slot.launch = launch;
    return slot;
  }

  Target target_;
  PagedVariant base_;
  CompiledKernel scheduler_;
  CompiledKernel merge_;
  Shape shape_;
  std::optional<Paging> paging_;
  std::map<PagedVariant, Slot> slots_;
  DeviceMemory workspace_;
};

}  // namespace

CudaKernel paged_harness(const Target& target) {
  const std::int64_t head_dim = target.traits.at("head_dim");
  return {.buffers =
              [=](const Shape& shape) {
                if (const std::int64_t given = paged_batch(shape).head_dim; given != head_dim) {
                  reject("head_dim is {} here, not {}", head_dim, given);
                }
                return buffers(shape, target.type);
              },
          // Made at the first launch, as only the measuring process may use the GPU.
          .launch =
              [=, launcher = std::make_shared<std::optional<Launcher>>()](const Launch& call) {
                (*launcher ? **launcher : launcher->emplace(target))(call);
              },
          .reference = reference,
          // Decodes that are cut; a group that fills no tile, in prompts beside decodes; and enough
          // tiles that a block takes several. Every query sees dozens of keys, so that one
          // tolerance suits all rows.
          .check_shapes = {{3, 3, 6, 2, head_dim, 1, 2100, 0},
                           {5, 200, 7, 1, head_dim, 150, 533, 0},
                           {70, 140, 4, 4, head_dim, 70, 300, 0}},
          // The softmax's weights are rounded to the element type before they meet the values.
          .tolerance = 8 * traits_of(result_type(target.type)).epsilon};
}

}  // namespace wavetune::detail
