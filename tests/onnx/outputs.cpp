// onnx_outputs folded|running FILE...: a line of JSON for each file, with its outputs in fp64 or
// with why it is refused. The files' inputs are initializers. With `folded` those are constants.
// With `running`, those of several real numbers are inputs of the graph, whose backward pass runs
// too.
//
// onnx_outputs: the names of the supported operators.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "halp/nn/graph_layer.hpp"
#include "lowering.hpp"

namespace halp::onnx {
namespace {

/// Item `item` of an output that is a sequence. It is null past the end.
nlohmann::json compute(const File& file, const std::string& output, std::size_t item,
                       bool running) {
  const PrecisionPolicy policy = PrecisionPolicy::uniform({formats::fp64});
  Engine engine(make_cpu_backend(1));
  Pass pass(engine);
  pass.begin(Pass::Kind::plain, policy, {}, RandomStream());
  Graph graph;
  Context context{graph};
  std::vector<Value> inputs;
  const Lowering lowering(file, output);
  std::set<std::string> settings;
  for (const auto& [node, op, layer] : lowering.steps()) {
    for (std::size_t i = op->first_setting; i < node->inputs.size(); ++i) {
      settings.insert(node->inputs[i]);
    }
  }
  for (const auto& [name, array] : file.initializers) {
    if (!running || array.numbers.size() < 2 || !is_real(array.type) || settings.contains(name)) {
      continue;
    }
    context.terms[name] = {graph.input(array.dims, graph::Input::activations), array.type};
    inputs.push_back(
        pass.input(engine.from_values(array.numbers, {array.numbers.size()}, {formats::fp64})));
  }
  Term term = lowering.lower(context);
  if (term.node) term.sequence = {term.node};
  if (item == term.sequence.size()) return nullptr;
  const Node y = term.sequence[item];
  std::vector<double> numbers;
  if (y.is_constant()) {
    numbers.assign(y.numbers().begin(), y.numbers().end());
  } else {
    graph::Executable executable(y);
    const Value value = executable.forward(pass, inputs);
    numbers = engine.values(pass.current(value));
    executable.backward(pass, value);
  }
  return {{"shape", y.dims()}, {"numbers", fmt::format("{}", fmt::join(numbers, " "))}};
}

nlohmann::json outputs_of(const std::filesystem::path& path, bool running) try {
  const File file = parse_file(read_bytes(path), path.parent_path(), std::size_t{1} << 26);
  nlohmann::json outputs = nlohmann::json::array();
  for (const std::string& name : file.outputs) {
    nlohmann::json output;
    for (std::size_t i = 0; !(output = compute(file, name, i, running)).is_null(); ++i) {
      outputs.push_back(output);
    }
  }
  return {{"outputs", outputs}};
} catch (const InputError& error) {
  return {{"refusal", error.what()}};
}

}  // namespace
}  // namespace halp::onnx

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace halp::onnx;
  if (argc == 1) fmt::print("{}\n", fmt::join(operator_names(), " "));
  for (int i = 2; i < argc; ++i) {
    fmt::print("{}\n", outputs_of(argv[i], std::string_view(argv[1]) == "running").dump());
  }
}
