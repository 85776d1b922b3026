// The list of operations, its leaves, and the folding of constants.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/operation.hpp"
#include "halp/nn/graph_layer.hpp"

namespace halp::graph {
namespace {

using Kind = Operation::Kind;

/// Far more than any memory holds, and far less than would overflow a size.
constexpr double most_elements = 0x1p40;

/// Each takes about a kilobyte. A recurrence of 10,000 steps has fewer.
constexpr std::size_t most_operations = std::size_t{1} << 21;

void require_holdable(const Dims& dims, double most = most_elements) {
  double size = 1;
  for (const std::size_t dimension : dims) size *= std::max(static_cast<double>(dimension), 1.0);
  if (size > most) refuse("a value of shape {} has too many elements to hold", text_of(dims));
}

Operation constant_operation(Dims dims, std::shared_ptr<const std::vector<double>> numbers,
                             Contents contents) {
  const DeviceConstant held(contents, [numbers] { return *numbers; });
  std::optional<double> number;
  if (!numbers->empty() &&
      std::ranges::adjacent_find(*numbers, std::not_equal_to()) == numbers->end()) {
    number = numbers->front();
  }
  return {.kind = Kind::constant,
          .dims = std::move(dims),
          .run = [held](Pass& pass, Values) { return held.on(pass); },
          .numbers = std::move(numbers),
          .layer = std::string(input_layer),
          .exact = contents == Contents::indices,
          .number = number};
}

}  // namespace

std::size_t size_of(std::span<const std::size_t> dims) {
  return std::accumulate(dims.begin(), dims.end(), std::size_t{1}, std::multiplies());
}

Dims without_ones(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

std::string text_of(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

Shape shape_of(const Dims& dims) {
  switch (dims.size()) {
    case 0: return {};
    case 1: return {dims[0]};
    case 3: return {dims[0], dims[1], dims[2]};
    case 4: return {dims[0], dims[1], dims[2], dims[3]};
    default: return {size_of(dims, 0, dims.size() - 1), dims.back()};
  }
}

Dims aligned(Dims dims, std::size_t rank) {
  dims.insert(dims.begin(), std::max(rank, dims.size()) - dims.size(), 1);
  return dims;
}

Dims with(Dims dims, std::size_t axis, std::size_t dimension) {
  if (axis >= dims.size()) refuse("a value of shape {} has no axis {}", text_of(dims), axis);
  dims[axis] = dimension;
  return dims;
}

Dims first_axes(std::size_t count) {
  Dims axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims inverse(const Dims& axes) {
  Dims result(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) result[axes[i]] = i;
  return result;
}

Graph& Node::graph() const {
  if (graph_ == nullptr) refuse("an operation needs a value of a graph as an operand");
  return *graph_;
}

const Operation* Node::operator->() const { return graph().operations_[id_].get(); }

const Dims& Node::dims() const {
  static constinit const Dims none;
  return number_ ? none : (*this)->dims;
}

bool Node::is_constant() const { return number_ || (*this)->kind == Kind::constant; }

std::span<const double> Node::numbers() const {
  if (!is_constant()) refuse("a value that must be constant depends on an input or a weight");
  return number_ ? std::span(&*number_, 1) : std::span(*(*this)->numbers);
}

Weight add_weight(Parameters& parameters, std::string name, Dims dims, std::vector<double> initial,
                  bool trained, std::vector<std::string> keys) {
  const Layout layout{.dims = dims, .keys = std::move(keys)};
  const Slot slot = trained
                        ? parameters.add(name, shape_of(dims), std::move(initial), layout)
                        : parameters.add_buffer(name, shape_of(dims), std::move(initial), layout);
  return {slot, std::move(name), std::move(dims)};
}

Graph::Graph(bool training) : training_(training) {}
Graph::~Graph() = default;

void Graph::enter(std::string layer, Role role) {
  layer_ = std::move(layer);
  role_ = role;
}

Node Graph::operator[](std::size_t id) {
  Node node;
  node.graph_ = this;
  node.id_ = id;
  return node;
}

void Graph::require_room(const Dims& dims) const { require_holdable(dims, room_); }

Node Graph::input(Dims dims, Input kind) {
  require_holdable(dims);
  return append({.kind = Kind::input,
                 .dims = std::move(dims),
                 .layer = kind == Input::activations ? layer_ : std::string(input_layer),
                 .role = role_,
                 .trained = kind == Input::activations,
                 .exact = kind == Input::indices});
}

Node Graph::weight(const Weight& weight) {
  const Slot slot = weight.slot;
  Node& node = weights_[{slot.trained, slot.index}];
  if (node) return node;
  return node = append({.kind = Kind::weight,
                        .dims = weight.dims,
                        .run = [slot](Pass& pass, Values) { return pass.rounded_parameter(slot); },
                        .slot = slot,
                        .layer = weight.name,
                        .role = Role::weight,
                        .trained = slot.trained});
}

Node Graph::constant(Dims dims, std::vector<double> numbers) {
  require_room(dims);
  room_ -= static_cast<double>(numbers.size());
  if (numbers.size() != size_of(dims)) {
    refuse("{} numbers do not fill shape {}", numbers.size(), text_of(dims));
  }
  return append(constant_operation(
      std::move(dims), std::make_shared<std::vector<double>>(std::move(numbers)), Contents::data));
}

Node Graph::add(Operation operation) {
  require_holdable(operation.dims);
  if (size_of(operation.dims) == 0) return constant(operation.dims, {});
  for (Node& x : operation.operands) {
    if (!x.in_graph() && x) x = filled(*this, {}, x.numbers()[0]);
    if (&x.graph() != this) refuse("an operation has operands from two graphs");
    if (x.size() == 0) refuse("a value of shape {} has nothing to reduce", text_of(x.dims()));
    if (x->kind == Kind::total) refuse("a total is only reported, and cannot be an operand");
    operation.trained = operation.trained || (x->trained && operation.derivative);
  }
  const Nodes& operands = operation.operands;
  const bool folds = operation.kind != Kind::effect && operation.kind != Kind::total;
  if (folds && !operands.empty() && std::ranges::all_of(operands, &Node::is_constant)) {
    require_room(operation.dims);
    return constant(operation.dims, evaluate(operation));
  }
  if (operation.kind == Kind::move || operation.kind == Kind::reshape) {
    operation.layer = operands[0]->layer;
    operation.role = operands[0]->role;
    operation.exact = operands[0]->exact;
  } else if (operation.layer.empty()) {
    operation.layer = layer_;
    operation.role = role_;
  }
  return append(std::move(operation));
}

Node Graph::append(Operation operation) {
  operation.masked = holds_mask(operation);
  if (size() == most_operations) refuse("a graph may have at most {} operations", most_operations);
  operations_.push_back(std::make_unique<const Operation>(std::move(operation)));
  return (*this)[size() - 1];
}

// The operation runs as any other does, in a graph of its own.
std::vector<double> Graph::evaluate(Operation operation) {
  if (operation.kind == Kind::reshape) return *operation.operands[0]->numbers;
  Graph alone;
  for (Node& x : operation.operands) x = alone.append(*x.operator->());
  Executable executable(alone.append(std::move(operation)));
  if (!engine_) engine_ = std::make_unique<Engine>(make_cpu_backend(1));
  Pass pass(*engine_);
  pass.begin(Pass::Kind::plain, PrecisionPolicy::uniform({formats::fp64}), {}, RandomStream());
  return engine_->values(pass.current(executable.forward(pass, {})));
}

Node filled(Graph& graph, const Dims& dims, double number) {
  graph.require_room(dims);
  return graph.constant(dims, std::vector(size_of(dims), number));
}

Node exact_if_whole(const Node& x) {
  const auto is_whole = [](double number) { return number == std::floor(number); };
  if (!x->masked && !std::ranges::all_of(x.numbers(), is_whole)) return x;
  return x.graph().add(constant_operation(x.dims(), x->numbers, Contents::indices));
}

Value DeviceConstant::on(Pass& pass) const {
  Engine& engine = pass.engine();
  if (!engine.owns(state_->tensor)) {
    const std::vector<double> numbers = state_->make();
    const bool narrow = std::ranges::all_of(
        numbers, [](double x) { return round(x, formats::fp32, Rounding::near) == x; });
    state_->tensor =
        engine.empty({numbers.size()}, {narrow ? formats::fp32 : formats::fp64}, state_->contents);
    engine.backend().upload(numbers, 0, state_->tensor);
  }
  return pass.input(state_->tensor);
}

}  // namespace halp::graph
