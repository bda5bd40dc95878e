// What the tests share. Each test runs in an empty folder of its own, with an empty cache.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <string>

#include "select/table.hpp"
#include "store/recording.hpp"
#include "wavetune/error.hpp"
#include "wavetune/fit_options.hpp"

namespace wavetune::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// Matches a function that throws InputError with this in its message.
inline auto rejects(const std::string& text) {
  return testing::ThrowsMessage<InputError>(HasSubstr(text));
}

std::string source_file(const std::string& relative);
/// data/h100/FAMILY.PART.csv.gz.
std::string shipped(Family::Kind family, const std::string& part);
detail::Recording read_shipped(Family::Kind family, const std::string& part);

detail::Recording parse(const std::string& csv, const Family& family = Family::gemm());

/// Six GEMM configs on 60 shapes, or as many, timed by a staircase formula for `sms` SMs.
detail::Recording toy_recording(int sms = 132, std::size_t shapes = 60, std::uint64_t seed = 1);
/// A custom family with a text parameter.
detail::Recording toy_custom_recording();

/// A table of any family, quickly.
detail::Table small_table(Family::Kind family, Model model = Model::wave);

struct Finished {
  int status;
  std::string out;
  std::string err;
};

Finished shell(const std::string& command);
/// Runs the `wavetune` program.
Finished cli(const std::string& arguments);

inline constexpr std::array kBuiltInFamilies{Family::Kind::gemm, Family::Kind::grouped_gemm,
                                             Family::Kind::attention};
inline constexpr std::array kAllFamilies{Family::Kind::gemm, Family::Kind::grouped_gemm,
                                         Family::Kind::attention, Family::Kind::custom};

}  // namespace wavetune::test
