#include "store/table_key.hpp"

#include <algorithm>

#include "base/data_type.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "store/files.hpp"

namespace wavetune::detail {
namespace {

int width_of(std::string_view dtype) {
  const auto* const traits = std::ranges::find(kDataTypes, dtype, &DataTypeTraits::name);
  return traits == kDataTypes.end() ? 0 : traits->bytes;
}

}  // namespace

TableKey key_of(const Table& table) {
  return {table.op, table.device, table.provenance.kernel_fingerprint, table.provenance.compiler};
}

std::vector<Difference> differences(const TableKey& made, const TableKey& wanted) {
  std::vector<Difference> found;
  const auto compare = [&](Match match, std::string_view what, std::string_view then,
                           std::string_view now) {
    if (then.empty() || now.empty() || then == now) return;
    found.push_back({match, fmt::format("{} was {}, and is {}", what, quote(then), quote(now))});
  };
  compare(Match::other_op, "the op", made.op.name, wanted.op.name);
  if (width_of(made.op.dtype) != width_of(wanted.op.dtype)) {
    compare(Match::other_op, "the dtype", made.op.dtype, wanted.op.dtype);
  }
  for (const auto& [name, value] : made.op.traits.entries()) {
    if (const Config::Value* now = wanted.op.traits.find(name)) {
      compare(Match::other_op, name, to_string(value), to_string(*now));
    }
  }
  compare(Match::other_gpu, "the GPU", chip_name(made.device), chip_name(wanted.device));
  compare(Match::other_kernel, "the kernel's fingerprint", made.kernel_fingerprint,
          wanted.kernel_fingerprint);
  compare(Match::other_compiler, "the compiler", made.compiler, wanted.compiler);
  return found;
}

std::filesystem::path installed_table(std::string_view name, const Device& device) {
  return cache_folder() / "tables" / fmt::format("{}-{}.json", name, short_name(device));
}

}  // namespace wavetune::detail
