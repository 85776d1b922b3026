// From a file's nodes to a Graph's operations.
#pragma once

#include "call.hpp"

namespace halp::onnx {

/// The row of an operator, or null.
const Operator* find_operator(std::string_view name);
/// Those of all rows, in alphabetical order.
std::vector<std::string_view> operator_names();

/// The file with each Relu that only feeds a MaxPool put behind that. They commute, and the Relu
/// then has a fraction of the work.
File with_pools_first(File file);

/// The nodes that one output of a file needs, in order.
class Lowering {
 public:
  /// The file must outlive it. \throws InputError, with all of them, if any is not supported.
  Lowering(const File& file, std::string output);

  struct Step {
    const FileNode* node;
    const Operator* op;
    std::string layer;
  };
  std::span<const Step> steps() const { return steps_; }
  /// The last operator that is no Identity, if there is one.
  std::string_view last_operator() const;
  /// Whether the output depends on the value of this name.
  bool needs(const std::string& name) const { return !name.empty() && needed_.contains(name); }

  /// Adds the nodes to the context's graph, and returns the output. The context has the file's
  /// inputs and weights; its other tensors become constants. \throws InputError, naming the node.
  Term lower(Context& context) const;

 private:
  Term find(Context& context, const std::string& name) const;
  void lower(Context& context, const Step& step) const;

  const File& file_;
  std::string output_;
  std::set<std::string> needed_;
  std::vector<Step> steps_;
};

}  // namespace halp::onnx
