#include "cuda/driver.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"
#include "tune/measurer.hpp"

namespace wavetune::detail {
namespace {

// CUresult.
constexpr int kOutOfMemory = 2;
constexpr int kNotInitialised = 3;

/// CUdevice_attribute.
enum class Attribute {
  warp_size = 10,
  multiprocessors = 16,
  l2_bytes = 38,
  threads_per_sm = 39,
  major = 75,
  minor = 76,
  shared_bytes_per_sm = 81,
  registers_per_sm = 82,
  shared_bytes_per_block = 97,
  blocks_per_sm = 106,
};

const char* describe(const Driver& api, int result) {
  const char* text = nullptr;
  api.error_string(result, &text);
  return text != nullptr ? text : "unknown error";
}

Driver load_driver() {
  const SharedLibrary library({"libcuda.so.1"});
  if (!library.found()) fail("no NVIDIA GPU: the driver (libcuda.so.1) is not installed");
  Driver api{library};
  if (const int result = api.init(0); result != 0) {
    fail("no usable NVIDIA GPU: {} (CUDA error {})", describe(api, result), result);
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver kApi = load_driver();
  return kApi;
}

bool driver_started() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return false;
  int (*const count_devices)(int*) = SharedLibrary::Symbol{dlsym(library, "cuDeviceGetCount")};
  int count = 0;
  const bool started = count_devices != nullptr && count_devices(&count) != kNotInitialised;
  dlclose(library);
  return started;
}

std::string error_text(int result) {
  return fmt::format("{} (CUDA error {})", describe(driver(), result), result);
}

void check(int result, std::string_view doing) {
  if (result == 0) return;
  const std::string text = fmt::format("{} failed: {}", doing, error_text(result));
  if (result == kOutOfMemory) throw OutOfMemory(text);
  throw Error(text);
}

std::uint64_t ensure_context() {
  const Driver& api = driver();
  void* context = nullptr;
  check(api.get_context(&context), "reading the CUDA context");
  if (context == nullptr) {
    check(api.retain_primary_context(&context, 0), "opening GPU 0");
    check(api.set_context(context), "opening GPU 0");
  }
  unsigned long long id = 0;
  check(api.context_id(context, &id), "reading the CUDA context");
  return id;
}

Device current_device() {
  ensure_context();
  int ordinal = 0;
  check(driver().context_device(&ordinal), "finding the current GPU");
  return device_at(ordinal);
}

Device device_at(int ordinal) {
  const Driver& api = driver();
  const auto read = [&](Attribute attribute) {
    int value = 0;
    check(api.device_attribute(&value, static_cast<int>(attribute), ordinal),
          "reading the GPU's limits");
    return value;
  };
  std::array<char, 256> name{};
  check(api.device_name(name.data(), name.size(), ordinal), "reading the GPU's name");
  return {.name = name.data(),
          .architecture = fmt::format("sm_{}{}", read(Attribute::major), read(Attribute::minor)),
          .sms = read(Attribute::multiprocessors),
          .warp_threads = read(Attribute::warp_size),
          .threads_per_sm = read(Attribute::threads_per_sm),
          .blocks_per_sm = read(Attribute::blocks_per_sm),
          .registers_per_sm = read(Attribute::registers_per_sm),
          .shared_bytes_per_sm = read(Attribute::shared_bytes_per_sm),
          .shared_bytes_per_block = read(Attribute::shared_bytes_per_block),
          .l2_bytes = read(Attribute::l2_bytes)};
}

}  // namespace wavetune::detail
