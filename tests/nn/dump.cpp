// nn_dump WORKLOAD start: its batches and initial values, and the first batch's loss and gradients.
// nn_dump WORKLOAD SOLVER: the losses of ten steps, and the values after them.
//
// All is in fp64. Each tensor is a line of its group, name and dimensions, and then its raw
// doubles.
#include <iostream>

#include "nn/workload.hpp"

namespace halp::test {
namespace {

void dump(std::string_view group, std::string_view name, const Shape& shape,
          const std::vector<double>& values) {
  std::cout << group << ' ' << name;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) std::cout << ' ' << shape[axis];
  std::cout << '\n';
  std::cout.write(reinterpret_cast<const char*>(values.data()),
                  static_cast<std::streamsize>(values.size() * sizeof(double)));
}

void dump(Engine& engine, std::string_view group, std::span<const Parameter> names,
          std::span<const Tensor> tensors) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    dump(group, names[i].name, tensors[i].shape(), engine.values(tensors[i]));
  }
}

void dump_start(Workload& workload) {
  Engine& engine = workload.engine;
  Model& model = workload.model;
  for (std::size_t i = 0; i < workload.batches.size(); ++i) {
    const Batch& batch = workload.batches[i];
    dump("inputs", std::to_string(i), batch.inputs.shape(), engine.values(batch.inputs));
    dump("targets", std::to_string(i), batch.targets.shape(), engine.values(batch.targets));
  }
  const auto initial = [&](std::span<const Parameter> list) {
    std::vector<Tensor> tensors;
    for (const Parameter& p : list) {
      tensors.push_back(engine.from_values(p.initial, p.shape, {formats::fp64}));
    }
    dump(engine, "state", list, tensors);
    return tensors;
  };
  const std::vector<Tensor> parameters = initial(model.parameters());
  const std::vector<Tensor> buffers = initial(model.buffers());
  Pass pass(engine);
  pass.begin(Pass::Kind::plain, all_fp64, {.parameters = parameters, .buffers = buffers},
             RandomStream());
  dump("losses", "first", {}, {model.run(pass, workload.batches[0]).loss});
  dump(engine, "gradients", model.parameters(), pass.gradients());
}

void dump_run(Workload& workload, const std::string& solver) {
  Losses losses;
  const Summary summary = workload.train(ten_steps(solver, all_fp64), losses);
  dump("losses", "steps", {losses.steps.size()}, losses.steps);
  dump("losses", "tests", {losses.tests.size()}, losses.tests);
  dump(workload.engine, "state", workload.model.parameters(), summary.parameters);
  dump(workload.engine, "state", workload.model.buffers(), summary.buffers);
}

}  // namespace
}  // namespace halp::test

int main(int argc, char** argv) {
  using namespace halp::test;
  const std::vector<std::string> arguments(argv, argv + argc);
  if (arguments.size() != 3) {
    std::cerr << "Usage: nn_dump WORKLOAD start|SOLVER\n";
    return 2;
  }
  Workload workload(arguments[1], all_fp64);
  if (arguments[2] == "start") {
    dump_start(workload);
  } else {
    dump_run(workload, arguments[2]);
  }
  return std::cout.flush() ? 0 : 1;
}
