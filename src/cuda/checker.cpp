#include "cuda/checker.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "cuda/driver.hpp"
#include "cuda/sources.hpp"
#include "cuda/test_data.hpp"
#include "family/shapes.hpp"

namespace wavetune::detail {
namespace {

/// Poisoned bytes after each output, which must stay so.
constexpr std::int64_t kGuardBytes = 1 << 16;

double root_mean_square(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return values.empty() ? 0 : std::sqrt(sum / static_cast<double>(values.size()));
}

bool is_output(const Buffer& buffer) { return buffer.role == Buffer::Role::output; }

}  // namespace

Checker::Checker(const CudaKernel& kernel)
    : kernel_(kernel),
      compare_(support_kernel("wavetune_compare")),
      first_wrong_(sizeof(std::uint64_t)) {
  RandomFill fill;
  for (const Shape& shape : kernel.check_shapes) {
    Case& test = cases_.emplace_back(Case{shape, {}});
    HostBuffers host;
    for (const Buffer& buffer : kernel.buffers(shape)) {
      DeviceMemory memory(bytes_of(buffer) + kGuardBytes);
      if (is_output(buffer)) {
        host.emplace_back(buffer.elements, 0.0);
      } else {
        if (buffer.value) {
          upload_given_values(memory.data(), buffer);
        } else {
          fill(memory.data(), buffer.type, buffer.elements);
        }
        host.push_back(download(memory.data(), buffer.type, buffer.elements));
      }
      test.arrays.push_back({buffer, std::move(memory), {}, 0});
    }
    if (std::ranges::none_of(test.arrays, is_output, &Array::buffer)) {
      reject("the kernel {} has no output buffer to check", kernel.name);
    }

    kernel.reference(shape, host);
    for (std::size_t i = 0; i < test.arrays.size(); ++i) {
      Array& array = test.arrays[i];
      if (!is_output(array.buffer)) continue;
      if (i >= host.size() || std::ssize(host[i]) != array.buffer.elements) {
        reject("the reference of {} changed the size of buffer {}", kernel.name, i);
      }
      array.expected = DeviceMemory(std::ssize(host[i]) * std::int64_t{sizeof(double)});
      check(driver().upload(array.expected.data(), host[i].data(), array.expected.bytes()),
            "copying to the GPU");
      if (array.buffer.type != DataType::int32) {
        array.absolute_tolerance = kernel.tolerance * root_mean_square(host[i]);
      }
    }
  }
}

std::string Checker::first_mistake(const CompiledKernel& compiled, const Config& config) const {
  for (const Case& test : cases_) {
    std::vector<void*> addresses;
    for (const Array& array : test.arrays) {
      addresses.push_back(array.memory.data());
      if (is_output(array.buffer)) poison(array.memory.data(), array.memory.bytes());
    }
    kernel_.launch({compiled, config, test.shape, addresses, nullptr});
    for (std::size_t i = 0; i < test.arrays.size(); ++i) {
      if (!is_output(test.arrays[i].buffer)) continue;
      if (const std::string mistake = compare(test.arrays[i]); !mistake.empty()) {
        return fmt::format("wrong on {}: buffer {} {}", describe_shape(kernel_.family, test.shape),
                           i, mistake);
      }
    }
  }
  return {};
}

std::string Checker::compare(const Array& output) const {
  const Buffer& buffer = output.buffer;
  poison(first_wrong_.data(), first_wrong_.bytes());
  compare_.launch({static_cast<unsigned>(compare_.wave_blocks())}, nullptr, output.memory.data(),
                  static_cast<int>(buffer.type), output.expected.data(), buffer.elements,
                  traits_of(buffer.type).epsilon, output.absolute_tolerance,
                  output.memory.data() + bytes_of(buffer), kGuardBytes, first_wrong_.data());
  std::int64_t index = 0;
  check(driver().download(&index, first_wrong_.data(), sizeof index), "running a kernel");
  if (index < 0) return {};
  if (index >= buffer.elements) return "is written past its end";

  double expected = 0;
  check(driver().download(&expected, output.expected.data() + index * sizeof(double),
                          sizeof expected),
        "copying from the GPU");
  const double got =
      download(output.memory.data() + index * element_bytes(buffer.type), buffer.type, 1).front();
  return fmt::format("holds {:.6g}{} at element {}, not {:.6g}", got,
                     std::isnan(got) ? " (perhaps never written)" : "", index, expected);
}

}  // namespace wavetune::detail
