// What a primitive is: one Operation, with its value, delta and derivative in one place.
#pragma once

#include <fmt/format.h>

#include <functional>

#include "halp/emu/error.hpp"
#include "halp/nn/graph_ops.hpp"

namespace halp::graph {

class Gradients;

using Nodes = std::vector<Node>;
using Values = std::span<const Value>;

/// What an operation computes. Only max pooling has a second result.
struct Results {
  Results(Value value = {}, Value other = {})  // NOLINT(google-explicit-constructor)
      : first(std::move(value)), second(std::move(other)) {}

  Value first, second;
};

/// An element-wise function, or one of rows. Its value and its delta are one generic lambda, called
/// on two kinds of number.
struct Function {
  /// What a derivative is formed from.
  struct Terms {
    Nodes x;  // The operands.
    Node y;   // The result.
    Node dy;  // Its gradient.
  };
  /// Each operand's gradient, before it is summed over the axes along which the operand was
  /// broadcast. An operand that has none gets no value.
  using Derivative = Nodes (*)(const Terms&);

  enum class Kind : std::uint8_t {
    plain,
    linear,      // A huge operand can make a huge result, as a mask does.
    within_row,  // It reads the whole row.
    of_row,      // The same, and its result is one number for the row.
  };

  Kernel::Body<Expr> value;
  Kernel::Body<Centered> delta;
  Derivative derivative;
  Kind kind;
  std::size_t cost;  // The most instructions that it adds to a program.

  bool reads_row() const { return kind == Kind::within_row || kind == Kind::of_row; }
};

struct Operation {
  enum class Kind : std::uint8_t {
    input,
    weight,
    constant,
    reshape,        // The operand itself, in other dimensions.
    second_result,  // Of the operand's operation.
    function,       // These three are fused into kernels,
    column_sums,    // this one over the axes before `Operation::split`.
    total,
    move,       // It keeps its operand's layer and role, so that nothing is rounded again.
    primitive,  // Any other that has a result.
    effect,     // It changes a buffer or a gradient.
  };

  Kind kind = Kind::primitive;
  Dims dims{};
  Nodes operands{};
  /// Computes the value, or in a delta pass the delta. The operands come in shape_of() their dims.
  std::function<Results(Pass&, Values x)> run{};
  /// Adds to the operands' gradients. Operations of the backward pass have none.
  std::function<void(const Node& y, const Node& dy, Gradients& d)> derivative{};

  const Function* function = nullptr;
  std::size_t split = 0;
  std::shared_ptr<const std::vector<double>> numbers{};  // Of a constant.
  Slot slot{};                                           // Of a weight.
  Dims axes{};                                           // Of a permutation.
  std::optional<Transposes> product{};                   // Of a plain matrix product.

  std::string layer{};  // Graph::add() fills in the rest.
  Role role = Role::activation;
  bool trained = false;  // Whether it needs a gradient.
  bool exact = false;    // Whether it is held as Contents::indices.
  bool masked = false;   // Whether it may hold a softmax's "minus infinity": see masks.cpp.
  std::optional<double> number{};  // Of a constant that holds one number throughout.

  bool is_permutation() const { return !axes.empty(); }
  /// Whether it is a permutation that a product can read as a transposed factor.
  bool is_transposed() const {
    return is_permutation() && axes[axes.size() - 2] == axes.size() - 1;
  }
  /// Whether it comes from stored().
  bool only_stores() const { return kind == Kind::reshape && dims == operands[0].dims(); }
};

/// The gradients that reverse mode has found so far.
class Gradients {
 public:
  /// Adds `g` to the gradient of x, summed over any axes along which x was broadcast.
  void add(const Node& x, const Node& g);
  /// The same for a slice of x. Slices are joined, so that n of them do not cost n whole tensors.
  void add_slice(const Node& x, std::size_t axis, std::size_t first, const Node& g);
  /// The whole gradient of x, or no value, once all its users have added theirs.
  Node finish(const Node& x);

 private:
  std::map<std::size_t, Node> sums_;
  std::map<std::size_t, std::multimap<std::pair<std::size_t, std::size_t>, Node>> slices_;
};

/// The ends of a backward pass.
struct Backward {
  Node dy;  // The input that takes the output's gradient, if it needs one.
  Node dx;  // The gradient of the first Input::activations, if it has one.
};
/// Appends the backward pass of `output` to its graph.
Backward differentiate(const Node& output);

/// Fixed numbers, which are made and sent to an engine when it first needs them.
class DeviceConstant {
 public:
  DeviceConstant(Contents contents, std::function<std::vector<double>()> make)
      : state_(std::make_shared<State>(State{contents, std::move(make), {}})) {}

  /// The numbers as an input, in one dimension.
  Value on(Pass& pass) const;

 private:
  struct State {
    Contents contents;
    std::function<std::vector<double>()> make;
    Tensor tensor;
  };
  std::shared_ptr<State> state_;
};

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw InputError(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// The same dimensions or, if there are more than a Shape has, rows and columns.
Shape shape_of(const Dims& dims);
/// The product of the dimensions from `begin` to `end`.
inline std::size_t size_of(const Dims& dims, std::size_t begin, std::size_t end) {
  return size_of(std::span(dims).subspan(begin, end - begin));
}
/// `dims` with ones put in front, up to this rank.
Dims aligned(Dims dims, std::size_t rank);
/// `dims` with one dimension replaced. \throws InputError if there is no such axis.
Dims with(Dims dims, std::size_t axis, std::size_t dimension);
/// 0, 1, ..., count - 1.
Dims first_axes(std::size_t count);
/// The permutation that undoes `axes`.
Dims inverse(const Dims& axes);

/// A constant that holds one number throughout.
Node filled(Graph& graph, const Dims& dims, double number);
/// A constant's exact twin, if it is a mask or whole numbers; else x.
Node exact_if_whole(const Node& x);

/// Operation::masked.
bool holds_mask(const Operation& operation);
/// x as a softmax should take it: with any mask fused into that.
Node with_mask_unstored(const Node& x);

/// A function's operation, with these dimensions.
Node apply(const Function& function, Nodes operands, const Dims& dims);
/// x·σ(u), whose derivative takes one exponential and not two.
Node gated(const Node& x, const Node& u);
/// a + b as one product, if a is a product and b its bias; else no value.
Node biased_product(const Node& a, const Node& b);

/// A move that fills `dims` with rows of x, each `length` long. `rows` lists them, if it is needed.
Operation gathering(const Node& x, Dims dims, std::size_t length,
                    std::function<std::vector<double>()> rows);
/// sum(x·factor, axes), in which no term is stored.
Node scaled_sum(const Node& x, Dims axes, double factor);
/// broadcast_to() as a move, for an operand that a kernel cannot repeat by itself.
Node expanded(const Node& x, const Dims& dims);

}  // namespace halp::graph
