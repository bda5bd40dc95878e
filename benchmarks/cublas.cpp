#include "cublas.hpp"

#include <array>
#include <chrono>

#include "base/fail.hpp"
#include "cuda/memory.hpp"
#include "cuda/shared_library.hpp"

namespace wavetune::benchmarks {
namespace {

using detail::SharedLibrary;

// Constants of cublas_api.h, cublasLt.h and library_types.h.
constexpr int kNoTranspose = 0;
constexpr int kTranspose = 1;
constexpr int kFp32 = 0;
constexpr int kFp16 = 2;
constexpr int kBf16 = 14;
constexpr int kComputeFp32 = 68;
constexpr int kDefaultAlgorithm = -1;
constexpr int kTransposeAAttribute = 3;
constexpr int kWorkspaceAttribute = 1;

constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;
constexpr float kOne = 1;
constexpr float kZero = 0;

void check(int status) {
  if (status != 0) detail::fail("cuBLAS failed with status {}", status);
}

struct Api {
  SharedLibrary lt = detail::toolkit_library("libcublasLt");
  SharedLibrary blas = detail::toolkit_library("libcublas");

  int (*create)(void**) = blas["cublasCreate_v2"];
  int (*destroy)(void*) = blas["cublasDestroy_v2"];
  int (*set_stream)(void*, Stream) = blas["cublasSetStream_v2"];
  int (*set_workspace)(void*, void*, std::size_t) = blas["cublasSetWorkspace_v2"];
  int (*gemm)(void*, int, int, int, int, int, const void*, const void*, int, int, const void*, int,
              int, const void*, void*, int, int, int, int) = blas["cublasGemmEx"];

  int (*create_operation)(void**, int, int) = lt["cublasLtMatmulDescCreate"];
  int (*destroy_operation)(void*) = lt["cublasLtMatmulDescDestroy"];
  int (*set_operation)(void*, int, const void*, std::size_t) = lt["cublasLtMatmulDescSetAttribute"];
  int (*create_layout)(void**, int, std::uint64_t, std::uint64_t,
                       std::int64_t) = lt["cublasLtMatrixLayoutCreate"];
  int (*destroy_layout)(void*) = lt["cublasLtMatrixLayoutDestroy"];
  int (*create_preference)(void**) = lt["cublasLtMatmulPreferenceCreate"];
  int (*destroy_preference)(void*) = lt["cublasLtMatmulPreferenceDestroy"];
  int (*set_preference)(void*, int, const void*,
                        std::size_t) = lt["cublasLtMatmulPreferenceSetAttribute"];
  int (*heuristic)(void*, void*, void*, void*, void*, void*, void*, int, void*,
                   int*) = lt["cublasLtMatmulAlgoGetHeuristic"];
  int (*matmul)(void*, void*, const void*, const void*, void*, const void*, void*, const void*,
                const void*, void*, void*, void*, const void*, void*, std::size_t,
                Stream) = lt["cublasLtMatmul"];
};

using Handle = std::unique_ptr<void, int (*)(void*)>;

template <typename Create, typename... Arguments>
Handle make(Create* create, int (*destroy)(void*), Arguments... arguments) {
  void* handle = nullptr;
  check(create(&handle, arguments...));
  return {handle, destroy};
}

}  // namespace

// cuBLAS is column-major, so it is asked for c^T = b * a^T, with b as its first operand.
struct Cublas::State {
  int type;
  Api api{};
  detail::DeviceMemory workspace{kWorkspaceBytes};
  Handle handle = make(api.create, api.destroy);
  Handle operation = make(api.create_operation, api.destroy_operation, kComputeFp32, kFp32);
  Handle preference = make(api.create_preference, api.destroy_preference);

  Shape shape{};
  std::vector<Handle> layouts{};
  /// A cublasLtMatmulHeuristicResult_t, which starts with the algorithm.
  std::array<std::uint64_t, 12> choice{};

  void describe(const Shape& next) {
    shape = next;
    layouts.clear();
    for (const auto& [rows, columns] :
         {std::pair{shape[2], shape[1]}, {shape[2], shape[0]}, {shape[1], shape[0]}}) {
      layouts.push_back(make(api.create_layout, api.destroy_layout, type, rows, columns, rows));
    }
  }

  void choose() {
    int found = 0;
    check(api.heuristic(handle.get(), operation.get(), layouts[0].get(), layouts[1].get(),
                        layouts[2].get(), layouts[2].get(), preference.get(), 1, &choice, &found));
    if (found == 0) detail::fail("cuBLASLt has no algorithm for this shape");
  }
};

Cublas::Cublas(DataType type) : state_(new State{type == DataType::bf16 ? kBf16 : kFp16}) {
  State& s = *state_;
  check(s.api.set_operation(s.operation.get(), kTransposeAAttribute, &kTranspose, sizeof(int)));
  check(s.api.set_preference(s.preference.get(), kWorkspaceAttribute, &kWorkspaceBytes,
                             sizeof kWorkspaceBytes));
}

Cublas::~Cublas() = default;

void Cublas::gemm(const Shape& shape, std::span<void* const> buffers, Stream stream) {
  const State& s = *state_;
  check(s.api.set_stream(s.handle.get(), stream));
  // Setting the stream forgets the workspace.
  check(s.api.set_workspace(s.handle.get(), s.workspace.data(), kWorkspaceBytes));
  const auto m = static_cast<int>(shape[0]);
  const auto n = static_cast<int>(shape[1]);
  const auto k = static_cast<int>(shape[2]);
  check(s.api.gemm(s.handle.get(), kTranspose, kNoTranspose, n, m, k, &kOne, buffers[1], s.type, k,
                   buffers[0], s.type, k, &kZero, buffers[2], s.type, n, kComputeFp32,
                   kDefaultAlgorithm));
}

void Cublas::lt_matmul(const Shape& shape, std::span<void* const> buffers, Stream stream) {
  State& s = *state_;
  if (shape != s.shape) {
    s.describe(shape);
    s.choose();
  }
  check(s.api.matmul(s.handle.get(), s.operation.get(), &kOne, buffers[1], s.layouts[0].get(),
                     buffers[0], s.layouts[1].get(), &kZero, buffers[2], s.layouts[2].get(),
                     buffers[2], s.layouts[2].get(), &s.choice, s.workspace.data(), kWorkspaceBytes,
                     stream));
}

double Cublas::heuristic_ns(const Shape& shape) {
  state_->describe(shape);
  const auto start = std::chrono::steady_clock::now();
  state_->choose();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace wavetune::benchmarks
