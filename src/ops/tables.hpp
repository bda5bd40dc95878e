// Which table serves an op, and which op a table is for.
#pragma once

#include "ops/op.hpp"
#include "store/table_key.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// The same for targets that share a table: the op's name, then what is not usual about the target,
/// as in "attention64".
std::string table_name(const Op& op, const Target& target);
OpKey op_key(const Op& op, const Target& target);

/// A table of a built-in op, as seen from one GPU.
struct OpTable {
  const Op* op;
  /// What it was made for, on that GPU.
  Target target;
  /// Its configs have every parameter of today's kernel.
  Selector selector;
  /// Where it came from, for messages.
  std::string origin;
  /// From what is here, the worst first.
  std::vector<Difference> differences;

  [[nodiscard]] Match match() const {
    return differences.empty() ? Match::exact : differences[0].match;
  }
  /// Says on standard error, once in a process, if the match is not exact.
  void warn() const;
};

/// Throws InputError if the table is for no built-in op, or has a config that cannot run there.
OpTable read_op_table(const Selector& table, const Device& device,
                      std::string origin = "the table");

/// The table that `wavetune tune` last made for this GPU, else the one that ships for it. A cached
/// one that cannot be used is passed over with a warning.
std::optional<OpTable> find_table(const Op& op, const Target& target);
std::optional<OpTable> shipped_table(const Op& op, const Target& target);

}  // namespace wavetune::detail
