// The built-in kernels, on addresses and streams that come as integers.

#include <nanobind/stl/array.h>

#include "cuda/driver.hpp"
#include "ops/swiglu.hpp"
#include "python/convert.hpp"
#include "wavetune/attention.hpp"
#include "wavetune/gemm.hpp"
#include "wavetune/grouped_gemm.hpp"

namespace wavetune::python {
namespace {

using Int = std::int64_t;
using Address = std::uintptr_t;
using Strides = std::array<Int, 3>;

template <typename T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

DataType element(bool fp16) { return fp16 ? DataType::fp16 : DataType::bf16; }

AttentionStrides strides_of(const Strides& strides) { return {strides[0], strides[1], strides[2]}; }

/// Makes a context current, and afterwards puts back the one that was.
class ContextGuard {
 public:
  explicit ContextGuard(void* context) {
    detail::check(detail::driver().get_context(&previous_), "reading the current context");
    if (previous_ == context) {
      previous_ = nullptr;
    } else {
      detail::check(detail::driver().set_context(context), "switching to a GPU");
    }
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (previous_ != nullptr) detail::driver().set_context(previous_);
  }

 private:
  void* previous_ = nullptr;
};

void* primary_context(int device) {
  void* context = nullptr;
  detail::check(detail::driver().retain_primary_context(&context, device), "opening a GPU");
  return context;
}

/// All the kernels of one GPU.
class Kernels {
 public:
  Kernels(int device, bool tuned)
      : context_(primary_context(device)),
        gemm_(make<Gemm>(tuned)),
        grouped_(make<GroupedGemm>(tuned)),
        attention_(make<Attention>(tuned)),
        swiglu_(detail::device_at(device)) {}

  void warm_up(bool fp16) const {
    const ContextGuard guard(context_);
    gemm_.warm_up(element(fp16));
    grouped_.warm_up(element(fp16));
    for (const int head_dim : {64, 128}) attention_.warm_up(head_dim, element(fp16));
    swiglu_.warm_up(element(fp16));
  }

  void gemm(Address a, Address b, Address bias, Address c, Int m, Int n, Int k, Int lda, Int ldb,
            bool fp16, Address stream) const {
    run(gemm_, GemmArguments{at(a), at(b), at(c), m, n, k, element(fp16), at(bias), lda, ldb},
        stream);
  }

  void grouped_gemm(Address a, Address b, Address ends, Address c, Int experts, Int rows, Int n,
                    Int k, const Strides& strides, bool fp16, Address stream) const {
    run(grouped_,
        GroupedGemmArguments{.a = at(a),
                             .b = at(b),
                             .c = at(c),
                             .ends = at<std::int32_t>(ends),
                             .experts = experts,
                             .rows = rows,
                             .n = n,
                             .k = k,
                             .type = element(fp16),
                             .lda = strides[0],
                             .ldb = strides[2],
                             .b_expert_stride = strides[1]},
        stream);
  }

  static MoeArguments moe_sizes(const std::array<Int, 5>& sizes) {
    return {.tokens = sizes[0],
            .top_k = sizes[1],
            .experts = sizes[2],
            .hidden = sizes[3],
            .width = sizes[4]};
  }

  void moe(const std::array<Address, 7>& arrays, const std::array<Int, 5>& sizes, Int ldx,
           int id_bytes, bool float_weights, bool fp16, Address stream) const {
    MoeArguments x = moe_sizes(sizes);
    x.x = at(arrays[0]);
    x.w_gate_up = at(arrays[1]);
    x.w_down = at(arrays[2]);
    x.topk_ids = at(arrays[3]);
    x.topk_weights = at(arrays[4]);
    x.out = at(arrays[5]);
    x.workspace = at(arrays[6]);
    x.workspace_bytes = moe_workspace_bytes(x);
    x.type = element(fp16);
    x.weights_type = float_weights ? DataType::fp32 : x.type;
    x.id_bytes = id_bytes;
    x.ldx = ldx;
    run(grouped_, x, stream);
  }

  void attention(const std::array<Address, 6>& arrays, const std::array<Int, 6>& sizes,
                 const std::array<Strides, 4>& strides, bool causal, float scale, bool fp16,
                 Address stream) const {
    run(attention_,
        AttentionArguments{at(arrays[0]),
                           at(arrays[1]),
                           at(arrays[2]),
                           at(arrays[3]),
                           sizes[0],
                           sizes[1],
                           sizes[2],
                           sizes[3],
                           sizes[4],
                           sizes[5],
                           causal,
                           element(fp16),
                           scale,
                           strides_of(strides[0]),
                           strides_of(strides[1]),
                           strides_of(strides[2]),
                           strides_of(strides[3]),
                           {},
                           {at<std::int32_t>(arrays[4]), at<std::int32_t>(arrays[5])}},
        stream);
  }

  void swiglu(Address gate, Address up, Address out, Int count, bool fp16, Address stream) const {
    run(swiglu_, detail::SwigluArguments{at(gate), at(up), at(out), count, element(fp16)}, stream);
  }

 private:
  template <typename Op>
  [[nodiscard]] Op make(bool tuned) const {
    const ContextGuard guard(context_);
    return tuned ? Op() : Op(Untuned());
  }

  template <typename Op, typename Arguments>
  void run(const Op& op, const Arguments& arguments, Address stream) const {
    const ContextGuard guard(context_);
    op(arguments, at<CUstream_st>(stream));
  }

  void* context_;
  Gemm gemm_;
  GroupedGemm grouped_;
  Attention attention_;
  detail::Swiglu swiglu_;
};

}  // namespace

void bind_kernels(nb::module_& module) {
  // A call may compile, or wait for room in the GPU's queue.
  const nb::call_guard<nb::gil_scoped_release> release;
  nb::class_<Kernels>(module, "Kernels")
      .def(nb::init<int, bool>())
      .def("warm_up", &Kernels::warm_up, release)
      .def("gemm", &Kernels::gemm, release)
      .def("grouped_gemm", &Kernels::grouped_gemm, release)
      .def("moe", &Kernels::moe, release)
      .def("attention", &Kernels::attention, release)
      .def("swiglu", &Kernels::swiglu, release);
  module.def("moe_workspace_bytes", [](const std::array<Int, 5>& sizes) {
    return moe_workspace_bytes(Kernels::moe_sizes(sizes));
  });
}

}  // namespace wavetune::python
