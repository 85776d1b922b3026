/// \file
/// A computation as a run-time list of primitive operations.
///
/// A Layer needs a hand-written backward pass. A Graph needs only the forward one: reverse mode
/// appends the backward pass as more operations, and all of them run through a Pass. So a graph has
/// every format, device and solver, HALP included. graph_ops.hpp has the operations, and
/// graph_layer.hpp an example.
///
/// A value is rounded when it is stored. Products, sums over examples and the results of layers are
/// stored. Within a layer, element-wise operations are fused into one Kernel and stay in registers.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halp/nn/parameters.hpp"

namespace halp::graph {

/// The dimensions of a value, in any number, the last varying fastest.
using Dims = std::vector<std::size_t>;

/// The number of elements.
std::size_t size_of(std::span<const std::size_t> dims);
/// Leaves out the dimensions of 1, which have no say in the order of the elements.
Dims without_ones(Dims dims);
/// Such as "[100, 784]".
std::string text_of(const Dims& dims);

class Graph;
struct Operation;

/// The result of one operation of a Graph, which must outlive it; or a plain number.
class Node {
 public:
  /// No value.
  Node() = default;
  /// A number, for element-wise operations. It is never rounded.
  Node(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)

  /// Whether there is a value.
  explicit operator bool() const { return graph_ != nullptr || number_; }
  /// The dimensions.
  const Dims& dims() const;
  /// The number of dimensions.
  std::size_t rank() const { return dims().size(); }
  /// The number of elements.
  std::size_t size() const { return size_of(dims()); }
  /// Whether it depends on no input and no weight. Such a value is computed at once, in fp64.
  bool is_constant() const;
  /// The elements of a constant. \throws InputError for any other node.
  std::span<const double> numbers() const;

  /// Whether it belongs to a graph, as a plain number does not.
  bool in_graph() const { return graph_ != nullptr; }
  /// That graph. \throws InputError if there is none.
  Graph& graph() const;
  /// Its position there.
  std::size_t id() const { return id_; }
  /// For the primitives: what computes it.
  const Operation* operator->() const;

 private:
  friend class Graph;

  Graph* graph_ = nullptr;
  std::size_t id_ = 0;
  std::optional<double> number_;
};

/// A parameter or a buffer, as graphs refer to it.
struct Weight {
  Slot slot;         ///< Its place among the model's Parameters.
  std::string name;  ///< Such as "fc1.weight".
  Dims dims;         ///< Its dimensions.
};

/// Adds a parameter, or if it is not `trained` a buffer. `keys` are as in Layout.
/// \throws InputError if the sizes differ.
Weight add_weight(Parameters& parameters, std::string name, Dims dims, std::vector<double> initial,
                  bool trained = true, std::vector<std::string> keys = {});

/// What an input of a graph holds.
enum class Input : std::uint8_t {
  examples,     ///< Numbers that need no gradient.
  indices,      ///< Exact whole numbers, such as word ids.
  activations,  ///< The output of other layers, which needs its gradient.
};

/// A computation on tensors whose dimensions are all known. Bad shapes throw InputError at once.
class Graph {
 public:
  /// An empty graph. Dropout and batch norm act differently in one that is not for `training`.
  explicit Graph(bool training = true);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// Whether it is for training.
  bool training() const { return training_; }
  /// Names the layer of the operations that follow, for overrides, traces and error messages.
  void enter(std::string layer, Role role = Role::activation);
  /// That name.
  const std::string& layer() const { return layer_; }

  /// The next of the values that are given at each run.
  Node input(Dims dims, Input kind = Input::examples);
  /// A weight. One that is used in several places gets the sum of their gradients.
  Node weight(const Weight& weight);
  /// Fixed numbers. They are rounded as examples are, except that an element-wise operation takes
  /// them exactly if they are all equal, all whole, or a mask: one of them is 10,000 or more in
  /// magnitude.
  Node constant(Dims dims, std::vector<double> numbers);

  /// Limits the numbers in all the constants to come, and so the memory that folding them takes.
  void limit_constants(std::size_t numbers) { room_ = static_cast<double>(numbers); }
  /// \throws InputError unless a constant or a table with these dimensions is within that limit.
  void require_room(const Dims& dims) const;

  /// For the primitives: appends an operation, or its result if all its operands are constants.
  Node add(Operation operation);
  /// How many operations there are.
  std::size_t size() const { return operations_.size(); }
  /// The result of one of them.
  Node operator[](std::size_t id);

 private:
  friend class Node;

  Node append(Operation operation);
  std::vector<double> evaluate(Operation operation);

  bool training_;
  double room_ = 0x1p40;
  std::string layer_ = "model";
  Role role_ = Role::activation;
  std::vector<std::unique_ptr<const Operation>> operations_;
  std::map<std::pair<bool, std::size_t>, Node> weights_;
  std::unique_ptr<Engine> engine_;  // For constants.
};

}  // namespace halp::graph
