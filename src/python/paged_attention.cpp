// Paged attention, on addresses and streams that come as integers.

#include "wavetune/paged_attention.hpp"

#include <nanobind/stl/array.h>

#include "ops/paged_attention/variant.hpp"
#include "python/context.hpp"
#include "python/convert.hpp"

namespace wavetune::python {
namespace {

using Int = std::int64_t;

struct Plan {
  void* context;
  PagedPlan plan;

  void schedule(Address query_starts, Address kv_lens, Address memory, Address stream) const {
    const ContextGuard guard(context);
    plan.schedule(at<std::int32_t>(query_starts), at<std::int32_t>(kv_lens), at(memory),
                  at<CUstream_st>(stream));
  }

  void attend(const std::array<Address, 8>& arrays, const std::array<Int, 3>& sizes,
              const std::array<Int, 11>& strides, float scale, float soft_cap, bool float_sinks,
              bool fp16, Address stream) const {
    const ContextGuard guard(context);
    plan.attend({.q = at(arrays[0]),
                 .k_cache = at(arrays[1]),
                 .v_cache = at(arrays[2]),
                 .out = at(arrays[3]),
                 .block_table = at<std::int32_t>(arrays[4]),
                 .block_table_columns = sizes[0],
                 .pages = sizes[1],
                 .page_size = sizes[2],
                 .schedule = at(arrays[5]),
                 .workspace = at(arrays[6]),
                 .type = element(fp16),
                 .scale = scale,
                 .soft_cap = soft_cap,
                 .sinks = at(arrays[7]),
                 .sinks_type = float_sinks ? DataType::fp32 : element(fp16),
                 .q_strides = {strides[0], strides[1]},
                 .out_strides = {strides[2], strides[3]},
                 .k_strides = {strides[4], strides[5], strides[6]},
                 .v_strides = {strides[7], strides[8], strides[9]},
                 .block_table_stride = strides[10]},
                at<CUstream_st>(stream));
  }
};

/// For one GPU.
class Planner {
 public:
  Planner(int device, bool tuned) : context_(primary_context(device)), attention_(make(tuned)) {}

  [[nodiscard]] Plan plan(const std::array<Int, 8>& x, nb::handle config) const {
    const PagedBatch batch{x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]};
    return {context_, config.is_none() ? attention_.plan(batch)
                                       : attention_.plan(batch, config_from(config))};
  }

  void warm_up(Int head_dim, bool fp16) const {
    const ContextGuard guard(context_);
    attention_.warm_up(head_dim, element(fp16));
  }

  [[nodiscard]] nb::list configs(int head_dim) const {
    const ContextGuard guard(context_);
    nb::list all;
    for (const auto& variant : detail::paged_space(detail::current_device(), head_dim)) {
      all.append(to_python(variant.config()));
    }
    return all;
  }

 private:
  [[nodiscard]] PagedAttention make(bool tuned) const {
    const ContextGuard guard(context_);
    return tuned ? PagedAttention() : PagedAttention(Untuned());
  }

  void* context_;
  PagedAttention attention_;
};

}  // namespace

void bind_paged_attention(nb::module_& module) {
  // A call may compile, or wait for room in the GPU's queue.
  const nb::call_guard<nb::gil_scoped_release> release;
  nb::class_<Plan>(module, "PagedPlan")
      .def_prop_ro("schedule_bytes", [](const Plan& x) { return x.plan.schedule_bytes(); })
      .def_prop_ro("workspace_bytes", [](const Plan& x) { return x.plan.workspace_bytes(); })
      .def_prop_ro("config", [](const Plan& x) { return to_python(x.plan.config()); })
      .def("schedule", &Plan::schedule, release)
      .def("attend", &Plan::attend, release);
  nb::class_<Planner>(module, "PagedAttention")
      .def(nb::init<int, bool>())
      .def("plan", &Planner::plan, nb::arg("batch"), nb::arg("config") = nb::none())
      .def("warm_up", &Planner::warm_up, release)
      .def("configs", &Planner::configs);
}

}  // namespace wavetune::python
