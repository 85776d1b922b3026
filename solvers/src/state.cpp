#include "halp/solvers/state.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "halp/emu/error.hpp"
#include "save_state.hpp"
#include "updater.hpp"

namespace halp {
namespace {

const SavedTensor& find_tensor(const SavedTensors& tensors, std::string_view group,
                               const Parameter& wanted) {
  const auto found = tensors.find(wanted.name);
  if (found == tensors.end()) {
    throw InputError(fmt::format("there is no {} in the saved {}", wanted.name, group));
  }
  const SavedTensor& saved = found->second;
  if (saved.shape != wanted.shape || saved.elements.size() != wanted.shape.size()) {
    throw InputError(fmt::format("{} in the saved {} is {} with {} elements, but the model's is {}",
                                 wanted.name, group, saved.shape.text(), saved.elements.size(),
                                 wanted.shape.text()));
  }
  return saved;
}

/// Calls `visit(group, parameter, tensor)` for all that a solver holds.
template <class Visit>
void visit_held(Solver& solver, const Objective& objective, const Visit& visit) {
  for (const auto& [group, tensors] : solver.updater().with_state(solver.held())) {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      visit(group, objective.tensors().describe(i), tensors[i]);
  }
  for (const auto& [name, tensor] : solver.numbers()) visit("numbers", {name, {}, {}}, tensor);
}

}  // namespace

std::vector<double> SavedTensor::values(double factor) const {
  std::vector<double> numbers = elements;
  for (double& x : numbers) x = std::ldexp(x, scale) * factor;
  return numbers;
}

WarmStart to_warm_start(SolverState state) {
  WarmStart start{std::move(state.groups["weights"]), std::move(state.groups["momentum"])};
  for (const auto& [name, delta] : state.groups["delta"]) {
    std::vector<double> sum = find_tensor(start.weights, "weights", {name, delta.shape}).values();
    for (std::size_t i = 0; i < sum.size(); ++i) {
      sum[i] += std::ldexp(delta.elements.at(i), delta.scale);
    }
    start.weights[name] = {delta.shape, std::move(sum)};
  }
  for (auto& [name, momentum] : start.momenta) {
    momentum = {momentum.shape, momentum.values(1 / state.momentum_factor)};
  }
  return start;
}

void require_fitting(const WarmStart& start, const FiniteSum& sum) {
  std::set<std::string_view> known;
  for (const auto list : {sum.parameters(), sum.buffers()}) {
    for (const Parameter& parameter : list) {
      find_tensor(start.weights, "weights", parameter);
      if (start.momenta.contains(parameter.name)) find_tensor(start.momenta, "momenta", parameter);
      known.insert(parameter.name);
    }
  }
  for (const SavedTensors* tensors : {&start.weights, &start.momenta}) {
    for (const auto& [name, tensor] : *tensors) {
      if (!known.contains(name)) throw InputError(fmt::format("the model has no {}", name));
    }
  }
}

SolverState save_state(Solver& solver, const Objective& objective, std::size_t epochs) {
  SolverState state{epochs, solver.updater().state_factor(epochs * objective.schedule().batches())};
  visit_held(solver, objective,
             [&](const std::string& group, const Parameter& parameter, const Tensor& tensor) {
               if (state.groups[group].contains(parameter.name)) {
                 throw InputError(fmt::format(
                     "a run cannot be saved while two parameters are named '{}'", parameter.name));
               }
               SavedTensor& saved = state.groups[group][parameter.name];
               saved = {tensor.shape(), std::vector<double>(tensor.size())};
               saved.scale = objective.engine().backend().download(tensor, saved.elements);
             });
  return state;
}

void restore_state(Solver& solver, const Objective& objective, const SolverState& state) {
  std::set<std::string> groups;
  const auto restore = [&](const std::string& group, const Parameter& parameter, const Tensor& to) {
    groups.insert(group);
    const auto found = state.groups.find(group);
    if (found == state.groups.end()) {
      throw InputError(fmt::format("the saved state has no {}, which this solver needs", group));
    }
    const SavedTensor& saved = find_tensor(found->second, group, parameter);
    objective.engine().backend().upload(saved.elements, saved.scale, to);
  };
  visit_held(solver, objective, restore);
  if (groups.size() != state.groups.size()) {
    throw InputError("the saved state holds tensors that this solver does not have");
  }
}

void warm_start(Solver& solver, const Objective& objective, const WarmStart& start) {
  require_fitting(start, objective.sum());
  const auto fill = [&](Tensors& tensors, const SavedTensors& from, double factor,
                        std::string_view what, RandomStream random) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const auto saved = from.find(objective.tensors().describe(i).name);
      if (saved == from.end()) continue;
      tensors[i] = objective.engine().from_values(saved->second.values(factor), tensors[i].shape(),
                                                  tensors[i].precision(), tensors[i].contents(),
                                                  objective.tensors().site(i, what, random));
    }
  };
  const Solver::Groups groups = solver.updater().with_state(solver.held());
  fill(groups.at("weights"), start.weights, 1, "initial value",
       objective.schedule().random(Use::initial, 0));
  if (!groups.contains("momentum")) return;
  fill(groups.at("momentum"), start.momenta, solver.updater().state_factor(0), "initial momentum",
       objective.schedule().random(Use::initial, 1));
}

}  // namespace halp
