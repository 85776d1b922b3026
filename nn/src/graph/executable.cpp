// Puts a graph's stored values in order as steps, and runs those through a Pass.
#include <algorithm>

#include "graph/fusion.hpp"
#include "halp/nn/graph_layer.hpp"

namespace halp::graph {
namespace {

using Kind = Operation::Kind;

/// A value that a step has left in a register, and the shape in which to see it.
struct Reference {
  std::size_t place;
  Shape shape;
};

struct Step {
  std::string layer;
  Role role;
  std::function<Results(Pass&, Values)> run;
  std::vector<Reference> operands;
  std::size_t place;                        // Of its first result. The second has the next.
  std::vector<std::size_t> ends{};          // The registers that no later step reads,
  std::vector<std::size_t> ends_forward{};  // and those that no later forward step does.
};

struct Plan {
  std::vector<Step> steps;
  std::size_t forward_steps = 0;
  std::size_t registers = 0;
  std::vector<Reference> inputs;
  Reference output{};
  std::optional<Reference> dy, dx;
  std::vector<std::string> layer_names;
};

/// The dimensions to which a kernel's operand must be expanded, for it to be a whole tensor, one
/// row, one column or one number, if the axes before `split` make the rows.
Dims spread_dims(const Node& x, const Dims& domain, std::size_t split) {
  const Dims own = aligned(x.dims(), domain.size());
  const bool down = size_of(own, 0, split) > 1;
  const bool across = size_of(own, split, own.size()) > 1;
  Dims dims = domain;
  for (std::size_t i = 0; i < dims.size(); ++i) dims[i] = (i < split ? down : across) ? dims[i] : 1;
  return dims;
}

/// The split that expands the least, and of those the last.
std::size_t cheapest_split(const Fused& fused) {
  const auto elements = [&](std::size_t split) {
    std::size_t sum = 0;
    for (const Node& x : fused.inputs) sum += size_of(spread_dims(x, fused.domain, split));
    return sum;
  };
  std::size_t best = 0;
  for (std::size_t split = 1; split < fused.domain.size(); ++split) {
    if (elements(split) <= elements(best)) best = split;
  }
  return best;
}

class Planner {
 public:
  explicit Planner(const Node& output)
      : graph_(output.graph()),
        forward_(graph_.size()),
        backward_(differentiate(output)),
        fusion_(graph_, backward_.dx ? Nodes{output, backward_.dx} : Nodes{output}) {
    const std::size_t end = graph_.size();
    for (std::size_t id = 0; id < forward_; ++id) {
      if (graph_[id]->kind == Kind::input) plan.inputs.push_back(find(graph_[id]));
    }
    add_steps(0, forward_);
    plan.output = find(output);
    plan.forward_steps = plan.steps.size();
    if (backward_.dy) plan.dy = find(backward_.dy);
    add_steps(forward_, end);
    if (backward_.dx) plan.dx = find(backward_.dx);
    mark_ends(plan.steps.size(), &Step::ends);
    mark_ends(plan.forward_steps, &Step::ends_forward);
    list_layers();
  }

  Plan plan;

 private:
  // Leaves wait until they are first used.
  void add_steps(std::size_t begin, std::size_t end) {
    for (std::size_t id = begin; id < end; ++id) {
      const Node y = graph_[id];
      if (fusion_.is_stored(y) && y->kind != Kind::constant && y->kind != Kind::weight) find(y);
    }
  }

  /// Where x is, once its step has been added.
  Reference find(const Node& x) {
    if (!places_.contains(x.id())) {
      const std::size_t place = compute(x);
      places_[x.id()] = place;
    }
    return {places_[x.id()], shape_of(x.dims())};
  }

  std::size_t compute(const Node& y) {
    if (y->kind == Kind::input) return plan.registers++;
    if (y->kind == Kind::reshape) return find(y->operands[0]).place;
    if (y->kind == Kind::second_result) return find(y->operands[0]).place + 1;
    if (is_fused(y)) return compute_kernel(y);
    std::vector<Reference> operands;
    for (const Node& x : y->operands) operands.push_back(find(x));
    return add_step(y, y->run, std::move(operands));
  }

  std::size_t add_step(const Node& y, decltype(Step::run) run, std::vector<Reference> operands) {
    plan.steps.push_back({y->layer, y->role, std::move(run), std::move(operands), plan.registers});
    return std::exchange(plan.registers, plan.registers + 2);
  }

  std::size_t compute_kernel(const Node& y) {
    const Fused fused = fusion_.fuse(y);
    const std::size_t split = fused.split ? *fused.split : cheapest_split(fused);
    const auto matrix = [split](const Dims& dims) {
      return Shape{size_of(dims, 0, split), size_of(dims, split, dims.size())};
    };
    std::vector<Reference> operands;
    for (const Node& x : fused.inputs) {
      const Dims dims = spread_dims(x, fused.domain, split);
      operands.push_back({find(kernel_operand(x, dims)).place, matrix(dims)});
    }
    const Shape shape = matrix(fused.domain);
    const auto run = [kernel = fused.kernel, shape,
                      arguments = std::vector<Argument>(operands.size(), 0.0)](Pass& pass,
                                                                               Values x) mutable {
      std::ranges::copy(x, arguments.begin());
      Value result;
      pass.map(*kernel, shape, arguments, {&result, 1});
      return result;
    };
    const std::size_t place = add_step(y, run, std::move(operands));
    if (y->kind != Kind::function || shape.size() == y.size()) return place;
    // Each row holds its one number throughout, and the first column is kept. An input stands for
    // those rows, as the graph has no node for them.
    const Node rows = graph_.input({shape[0], shape[1]});
    return add_step(y, slice(rows, 1, 0, 1)->run, {{place, shape}});
  }

  // An input stands in for a constant, so that its expansion is not folded and kept: that would be
  // as large as an activation.
  Node kernel_operand(const Node& x, const Dims& dims) {
    Node operand = x;
    if (x.is_constant()) {
      const Reference held = find(exact_.try_emplace(x.id(), exact_if_whole(x)).first->second);
      operand = graph_.input(x.dims());
      places_[operand.id()] = held.place;
    }
    return operand.size() == size_of(dims) ? operand : expanded(operand, dims);
  }

  void mark_ends(std::size_t steps, std::vector<std::size_t> Step::*ends) {
    std::vector<bool> read_later(plan.registers);
    if (plan.dx) read_later[plan.dx->place] = true;
    for (std::size_t i = steps; i-- > 0;) {
      Step& step = plan.steps[i];
      if (i + 1 == plan.forward_steps) read_later[plan.output.place] = true;
      std::vector places{step.place, step.place + 1};
      for (const Reference& operand : step.operands) places.push_back(operand.place);
      for (const std::size_t place : places) {
        if (!read_later[place]) (step.*ends).push_back(place);
        read_later[place] = true;
      }
    }
  }

  void list_layers() {
    std::vector<std::string>& names = plan.layer_names;
    for (const Role role : {Role::activation, Role::weight}) {
      for (const Step& step : std::span(plan.steps).first(plan.forward_steps)) {
        const auto covers = [&](const std::string& name) {
          return role == Role::weight ? name_covers(name, step.layer) : name == step.layer;
        };
        if (step.role == role && step.layer != input_layer && std::ranges::none_of(names, covers)) {
          names.push_back(step.layer);
        }
      }
    }
  }

  Graph& graph_;
  std::size_t forward_;  // The operations before this one are the forward pass.
  Backward backward_;
  Fusion fusion_;
  std::map<std::size_t, std::size_t> places_;
  std::map<std::size_t, Node> exact_;
};

}  // namespace

struct Executable::State {
  Value get(const Reference& reference) const {
    return registers[reference.place].reshaped(reference.shape);
  }

  void run(Pass& pass, std::span<const Step> steps, bool keeps) {
    for (const Step& step : steps) {
      pass.enter(step.layer, step.role);
      for (const Reference& operand : step.operands) operands.push_back(get(operand));
      Results results = step.run(pass, operands);
      operands.clear();
      registers[step.place] = std::move(results.first);
      registers[step.place + 1] = std::move(results.second);
      for (const std::size_t place : keeps ? step.ends : step.ends_forward) {
        pass.forget(std::exchange(registers[place], {}));
      }
    }
  }

  void clear() {
    operands.clear();
    std::ranges::fill(registers, Value());
  }

  Plan plan;
  bool output_is_read_later;
  std::vector<Value> registers = std::vector<Value>(plan.registers);
  std::vector<Value> operands{};
};

Executable::Executable(const Node& output) {
  const DefaultFloatEnvironment environment;
  Plan plan = Planner(output).plan;
  const auto reads_output = [&](const Step& step) {
    return std::ranges::count(step.operands, plan.output.place, &Reference::place) > 0;
  };
  const bool read =
      std::ranges::any_of(std::span(plan.steps).subspan(plan.forward_steps), reads_output);
  state_ = std::make_unique<State>(State{std::move(plan), read});
}

Executable::Executable(Executable&&) noexcept = default;
Executable::~Executable() = default;

Value Executable::forward(Pass& pass, std::span<const Value> inputs) {
  const Plan& plan = state_->plan;
  if (inputs.size() != plan.inputs.size()) {
    refuse("a graph of {} inputs was given {}", plan.inputs.size(), inputs.size());
  }
  state_->clear();  // The last run may have ended in an error.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    state_->registers[plan.inputs[i].place] = inputs[i].reshaped(plan.inputs[i].shape);
  }
  state_->run(pass, std::span(plan.steps).first(plan.forward_steps), pass.differentiates());
  Value output = state_->get(plan.output);
  if (!state_->output_is_read_later) state_->registers[plan.output.place] = {};
  if (!pass.differentiates()) state_->clear();
  return output;
}

Value Executable::backward(Pass& pass, const Value& dy) {
  const Plan& plan = state_->plan;
  if (plan.dy) state_->registers[plan.dy->place] = dy;
  state_->run(pass, std::span(plan.steps).subspan(plan.forward_steps), true);
  Value dx = plan.dx ? state_->get(*plan.dx) : Value();
  state_->clear();
  return dx;
}

const std::vector<std::string>& Executable::layer_names() const { return state_->plan.layer_names; }

}  // namespace halp::graph
