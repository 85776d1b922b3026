// Which values are stored, and the kernels that compute them from other stored values.
#pragma once

#include "graph/operation.hpp"

namespace halp::graph {

/// A stored value's function, with all the unstored ones that it reads.
struct Fused {
  std::shared_ptr<const Kernel> kernel;
  Nodes inputs;  // The stored values that the kernel takes.
  /// The elements that it runs over. If the value is one number for each row of a row function's
  /// operand, these are those rows, whole.
  Dims domain;
  /// The axes that make the kernel's rows, if a sum or a row function decides that.
  std::optional<std::size_t> split;
};

/// A function that is not stored is computed again in each kernel that reads it, those of the
/// backward pass too: arithmetic in registers costs less than a store, and rounds nothing.
class Fusion {
 public:
  /// For a graph of which these results are wanted, and its effects.
  Fusion(Graph& graph, const Nodes& results);

  /// Whether x is needed, and is not fused into its users.
  bool is_stored(const Node& x) const { return stored_[x.id()]; }
  /// The kernel of a stored function or sum. Equal kernels are shared.
  Fused fuse(const Node& root);

 private:
  struct Group;
  /// One function of a kernel, and the positions of its operands; or without one, a number's bits.
  using Instruction = std::pair<const Function*, std::vector<std::uint64_t>>;

  Group group_of(const Node& root) const;
  void split_to_fit(const Node& root);

  std::vector<bool> stored_;
  std::map<std::tuple<Operation::Kind, std::size_t, std::vector<Instruction>>,
           std::shared_ptr<const Kernel>>
      kernels_;
};

/// Whether an operation runs as a kernel.
inline bool is_fused(const Node& x) {
  using enum Operation::Kind;
  return x->kind == function || x->kind == column_sums || x->kind == total;
}

}  // namespace halp::graph
