#include "wavetune/program.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"

namespace wavetune {
namespace {

// CUfunction_attribute.
constexpr int kStaticSharedBytes = 1;
constexpr int kRegisters = 4;
constexpr int kMaxDynamicSharedBytes = 8;
constexpr int kAllowLargeClusters = 14;

// CUlaunchAttributeID.
constexpr int kClusterDimensions = 4;
constexpr int kProgrammaticSerialization = 6;

/// Larger clusters must be asked for.
constexpr int kPortableClusterBlocks = 8;

struct Unload {
  void operator()(void* module) const { detail::driver().unload_module(module); }
};

}  // namespace

std::map<std::string, std::string> defines_for(const Config& config) {
  std::map<std::string, std::string> defines;
  for (const auto& [name, value] : config.entries()) {
    defines[detail::upper_case(name)] = to_string(value);
  }
  return defines;
}

struct CompiledKernel::State {
  std::unique_ptr<void, Unload> module;
  void* function = nullptr;
  std::array<detail::LaunchAttribute, 2> attributes;
  /// All but the grid and the stream.
  detail::LaunchConfig launch;
  detail::Resources resources;
};

CompiledKernel::CompiledKernel(const Program& program) {
  using detail::check;
  const detail::Device device = detail::current_device();
  const detail::Driver& api = detail::driver();
  auto state = std::make_shared<State>();

  void* module = nullptr;
  check(api.load_module(&module, detail::cached_cubin(program, device.architecture).data()),
        "loading a kernel");
  state->module.reset(module);
  if (api.module_function(&state->function, module, program.entry.c_str()) != 0) {
    detail::reject("the source has no extern \"C\" __global__ function {}",
                   detail::quote(program.entry));
  }
  check(api.set_function_attribute(state->function, kMaxDynamicSharedBytes, program.shared_bytes),
        fmt::format("asking for {} bytes of shared memory", program.shared_bytes));
  const auto attribute = [&](int which) {
    int value = 0;
    check(api.function_attribute(&value, which, state->function), "reading a kernel's resources");
    return value;
  };
  state->resources.registers = attribute(kRegisters);
  state->resources.shared_bytes = attribute(kStaticSharedBytes) + program.shared_bytes;

  state->launch.block.x = program.threads;
  state->launch.shared_bytes = program.shared_bytes;
  state->launch.attributes = state->attributes.data();
  const auto add_attribute = [&](const detail::LaunchAttribute& added) {
    state->attributes.at(state->launch.attribute_count++) = added;
  };
  int active = 0;
  if (program.cluster_blocks > kPortableClusterBlocks) {
    check(api.set_function_attribute(state->function, kAllowLargeClusters, 1),
          "asking for a large cluster");
  }
  if (program.cluster_blocks > 1) {
    add_attribute({kClusterDimensions, {static_cast<unsigned>(program.cluster_blocks), 1, 1}});
    state->launch.grid.x = program.cluster_blocks;
    // A cluster cannot span processing clusters, so large ones leave some SMs idle.
    check(api.active_clusters(&active, state->function, &state->launch), "sizing a cluster");
    state->resources.wave_blocks = active * program.cluster_blocks;
  } else {
    check(api.active_blocks(&active, state->function, program.threads, program.shared_bytes),
          "sizing a block");
    state->resources.wave_blocks = active * device.sms;
  }
  if (active == 0) {
    detail::fail("does not fit: {} threads of {} registers, with {} bytes of shared memory",
                 program.threads, state->resources.registers, state->resources.shared_bytes);
  }
  if (program.overlaps_previous) add_attribute({kProgrammaticSerialization, {1}});
  state_ = std::move(state);
}

void CompiledKernel::launch_with(Grid grid, Stream stream, const void* const* arguments) const {
  detail::LaunchConfig launch = state_->launch;
  launch.grid = grid;
  launch.stream = stream;
  detail::check(detail::driver().launch(&launch, state_->function, arguments, nullptr),
                "launching a kernel");
}

int CompiledKernel::wave_blocks() const noexcept { return state_->resources.wave_blocks; }
int CompiledKernel::registers() const noexcept { return state_->resources.registers; }
int CompiledKernel::shared_bytes() const noexcept { return state_->resources.shared_bytes; }

}  // namespace wavetune
