// An operator is a row of a table: a function that adds one node of a file to a Graph.
#pragma once

#include <set>

#include "file.hpp"
#include "halp/nn/graph_ops.hpp"

namespace halp::onnx {

using graph::Graph;
using graph::Node;
using Nodes = std::vector<Node>;
using Integers = std::vector<std::int64_t>;

/// What a name in a file stands for. Every number is a double, whatever its type.
struct Term {
  Node node{};  // None for a sequence.
  Type type{};
  Nodes sequence{};
  const graph::Weight* weight = nullptr;  // If it is one.
};

/// What the nodes of one lowering share.
struct Context {
  Graph& graph;
  std::map<std::string, Term> terms{};
  /// For a file that was exported at one batch size and is run at another: those two.
  std::optional<std::pair<std::size_t, std::size_t>> stretch{};
  bool keeps_all = false;  // Dropout scales as it does in training, but drops nothing.
  Node attention_mask{};   // The boolean one of the attention that is being lowered.

  /// Found on the way: the rows of the shortest table in which the input is looked up,
  std::optional<std::size_t> vocabulary{};
  /// and the batch norms and dropouts that act in training as in evaluation.
  std::size_t fixed_norms = 0, idle_dropouts = 0;

  /// \throws InputError unless ids in this range are within `vocabulary`.
  void require_ids(double least, double most) const {
    if (!vocabulary || (least >= 0 && most < static_cast<double>(*vocabulary))) return;
    refuse("its shortest table takes ids among 0 to {}, but one is {}", *vocabulary - 1,
           least < 0 ? least : most);
  }
};

/// One node's inputs and attributes. Whatever is missing or malformed throws InputError.
class Call {
 public:
  Call(Context& shared, const FileNode& source, std::int64_t version, std::vector<Term> inputs);

  std::size_t size() const { return inputs_.size(); }
  bool has(std::size_t i) const { return i < size() && inputs_[i].type != Type::none; }
  const Term& term(std::size_t i) const;
  /// An input that is a tensor.
  const Node& operator[](std::size_t i) const;
  /// An input whose numbers must be known before any run.
  std::span<const double> known(std::size_t i) const;
  double known_number(std::size_t i) const;
  Integers known_integers(std::size_t i) const;

  /// An attribute, or null. One that the operator never asks for is refused afterwards.
  const Attribute* attribute(std::string_view name);
  double number(std::string_view name, std::optional<double> otherwise = std::nullopt);
  std::int64_t integer(std::string_view name, std::optional<double> otherwise = std::nullopt);
  bool flag(std::string_view name, bool otherwise = false) {
    return number(name, otherwise ? 1 : 0) != 0;
  }
  std::string text(std::string_view name, std::string_view otherwise);
  /// An attribute that is one of these texts, by default the first.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// An attribute of `count` sizes.
  Dims sizes(std::string_view name, std::size_t count, const Dims& otherwise);
  /// An attribute that later opsets may have made input `i`.
  std::optional<Integers> list(std::string_view name, std::size_t i = SIZE_MAX);
  /// The attribute `axis`, of the first input.
  std::size_t axis(std::optional<double> otherwise);
  void require_all_read() const;

  /// A constant whose element i is f(i).
  Node tabulate(const Dims& dims, const std::function<double(std::size_t)>& f) const;
  Node filled(const Dims& dims, double value) const;
  /// The entries `index(0)` to `index(count - 1)` along an axis of x.
  Node pick(const Node& x, std::size_t axis, std::size_t count,
            const std::function<std::size_t(std::size_t)>& index) const;

  Context& context;
  const FileNode& node;
  std::int64_t opset;
  Type type;                    // Of the outputs. It starts as that of the first input.
  bool only_first = false;      // Whether no output is needed but the first.
  bool makes_sequence = false;  // Whether the outputs are the items of one sequence.

 private:
  std::vector<Term> inputs_;
  std::set<std::string, std::less<>> read_;
};

/// A node's first outputs.
struct Outputs {
  Outputs(const Node& only) : nodes{only} {}     // NOLINT(google-explicit-constructor)
  Outputs(Nodes all) : nodes(std::move(all)) {}  // NOLINT(google-explicit-constructor)

  Nodes nodes;
};

struct Operator {
  std::string_view name;
  Outputs (*lower)(Call& call);
  /// The first of the inputs that are weights, if they are tensors of the file.
  std::size_t first_weight = SIZE_MAX;
  /// The first of those that never are, though they hold several real numbers.
  std::size_t first_setting = SIZE_MAX;
};
using Operators = std::vector<Operator>;

Operators elementwise_operators();
Operators shape_operators();
Operators move_operators();
Operators reduction_operators();
Operators layer_operators();
Operators resampling_operators();
Operators recurrent_operators();

/// A whole number. Those beyond ±2^62, with which a file says "to the end", are clamped.
std::int64_t integer_of(double number);
/// A position among `count`, which if negative counts from the end.
std::size_t position(std::int64_t index, std::size_t count, std::string_view what = "axis");
/// Sizes, none of which may be negative.
Dims dims_of(const Integers& sizes);
/// The product of the dimensions from `begin` to `end`.
std::size_t span_of(const Dims& dims, std::size_t begin, std::size_t end = SIZE_MAX);
/// 0, 1, ..., with `from` taken out and put back at `to`.
Dims moved_axis(std::size_t rank, std::size_t from, std::size_t to);
Node move_axis(const Node& x, std::size_t from, std::size_t to);
/// x's dimensions, with one replaced or, without a `size`, left out.
Dims dims_with(const Node& x, std::size_t axis, std::optional<std::size_t> size = std::nullopt);

/// ONNX has an image's channels second, and a Graph has them last. Each operator on images moves
/// them there and back, and the Graph cancels the moves that meet.
inline Node channels_last(const Node& x) { return move_axis(x, 1, x.rank() - 1); }
inline Node channels_second(const Node& x) { return move_axis(x, x.rank() - 1, 1); }
/// How many axes a batch of images has besides those of the examples and the channels.
std::size_t sides_of(const Node& images);

}  // namespace halp::onnx
