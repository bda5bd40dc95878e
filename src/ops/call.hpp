// An op's entry points for a front that has only numbers to give, such as Python.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

class Runner;

/// An address, an enum or a bool is given as an integer.
struct Number {
  std::int64_t integer;
  double real;
};

/// Takes a number for each field that it was bound with; the other fields keep their defaults.
using BoundCall = std::function<std::int64_t(Runner&, std::span<const Number>, Stream)>;

struct OpCall {
  std::string name;
  /// Throws InputError for a name that is no field.
  std::function<BoundCall(std::span<const std::string> fields)> bind;
};

template <typename Value>
void assign(Value& member, Number number) {
  if constexpr (std::is_pointer_v<Value>) {
    member = reinterpret_cast<Value>(number.integer);  // NOLINT(performance-no-int-to-ptr)
  } else if constexpr (std::is_floating_point_v<Value>) {
    member = static_cast<Value>(number.real);
  } else {
    member = static_cast<Value>(number.integer);
  }
}

template <typename Arguments>
struct Field {
  std::string_view name;
  void (*set)(Arguments&, Number);
};

/// The Field for a member of an op's arguments, such as `m` or `keys.begin`.
#define WAVETUNE_FIELD(member)                                  \
  {#member, [](auto& arguments, ::wavetune::detail::Number n) { \
     ::wavetune::detail::assign(arguments.member, n);           \
   }}

/// `run` takes a Runner, the arguments and a stream, and returns nothing or an integer.
template <typename Arguments, typename Run>
OpCall make_call(const std::string& name, Run run, const std::vector<Field<Arguments>>& fields) {
  return {name, [=](std::span<const std::string> names) -> BoundCall {
            std::vector<Field<Arguments>> given;
            for (const std::string& wanted : names) {
              const auto field = std::ranges::find(fields, wanted, &Field<Arguments>::name);
              if (field == fields.end()) reject("{} has no field {}", name, wanted);
              given.push_back(*field);
            }
            return [=](Runner& runner, std::span<const Number> numbers,
                       Stream stream) -> std::int64_t {
              Arguments arguments{};
              for (std::size_t i = 0; i < given.size(); ++i) given[i].set(arguments, numbers[i]);
              if constexpr (std::is_void_v<decltype(run(runner, arguments, stream))>) {
                return run(runner, arguments, stream), 0;
              } else {
                return run(runner, arguments, stream);
              }
            };
          }};
}

}  // namespace wavetune::detail
