#include "network.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "exporters.hpp"
#include "halp/nn/graph_layer.hpp"

namespace halp {
namespace onnx {
namespace {

const std::string& first_output(const File& file) {
  if (file.outputs.empty()) refuse("it has no output");
  return file.outputs[0];
}

FileInput only_input(const File& file, const Lowering& lowering) {
  std::vector<FileInput> inputs = file.inputs;
  std::erase_if(inputs, [&](const FileInput& input) { return !lowering.needs(input.name); });
  if (inputs.size() != 1) {
    std::string names;
    for (const FileInput& input : inputs) names += ' ' + shown(input.name);
    refuse("halp gives a model one input, the examples, but its output needs {}{}{}", inputs.size(),
           names.empty() ? "" : ":", names);
  }
  coding_of(inputs[0].type);
  const std::optional<Dims>& dims = inputs[0].dims;
  if (dims && (dims->empty() || dims->size() > most_axes)) {
    refuse("its input must have 1 to {} axes, of which the first counts the examples", most_axes);
  }
  return inputs[0];
}

std::vector<Tensor> upload(Engine& engine, std::span<const Parameter> list) {
  std::vector<Tensor> tensors;
  for (const Parameter& p : list) {
    tensors.push_back(engine.from_values(p.initial, p.shape, {formats::fp64}));
  }
  return tensors;
}

OnnxProbe::Named download(Engine& engine, std::span<const Parameter> list,
                          std::span<const Tensor> tensors) {
  OnnxProbe::Named named;
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (tensors[i]) named[list[i].layout.keys[0]] = engine.values(tensors[i]);
  }
  return named;
}

}  // namespace

graph::Input Network::input_kind() const {
  return is_real(source_->input.type) ? graph::Input::examples : graph::Input::indices;
}

std::size_t Network::exported_batch() const { return source_->input.dims.value_or(Dims{0})[0]; }

Node Network::lower(Context& context, const Node& x) const {
  context.graph.limit_constants(source_->most_numbers);
  context.graph.require_room(x.dims());
  const std::size_t batch = x.dims()[0];
  if (exported_batch() != 0 && exported_batch() != batch)
    context.stretch = {exported_batch(), batch};
  context.terms[source_->input.name] = {x, source_->input.type};
  for (const auto& [tensor, weight] : weights_) {
    context.terms[tensor] = {.node = context.graph.weight(weight),
                             .type = source_->file.initializers.at(tensor).type,
                             .weight = &weight};
  }
  const Node y = source_->lowering.lower(context).node;
  if (!y || y.is_constant()) refuse("its output is a sequence or a constant");
  if (y.rank() == 0 || y.dims()[0] != batch) {
    refuse("its output for {} examples has shape {}, but the first axis must count them", batch,
           graph::text_of(y.dims()));
  }
  return y;
}

OnnxProbe Network::run(const Parameters& parameters, const Dims& dims, std::span<const double> x,
                       std::optional<std::span<const double>> dy) const {
  Graph graph(dy.has_value());
  Context context{.graph = graph, .keeps_all = true};
  const Node y = lower(context, graph.input(dims, input_kind()));
  if (dy && dy->size() != y.size()) refuse("its output has shape {}", graph::text_of(y.dims()));
  const bool ids = input_kind() == graph::Input::indices;
  if (!x.empty()) context.require_ids(std::ranges::min(x), std::ranges::max(x));
  graph::Executable executable(y);

  const Precision wide{formats::fp64};
  const PrecisionPolicy policy = PrecisionPolicy::uniform(wide);
  Engine engine(make_cpu_backend(1));
  const std::vector<Tensor> weights = upload(engine, parameters.list());
  const std::vector<Tensor> buffers = upload(engine, parameters.buffers());
  Pass pass(engine);
  pass.begin(Pass::Kind::plain, policy,
             {.parameters = weights,
              .buffers = buffers,
              .purpose = dy ? Purpose::step : Purpose::evaluation},
             RandomStream());
  pass.set_differentiates(dy.has_value());
  const Tensor examples =
      engine.empty({x.size()}, ids ? Precision() : wide, ids ? Contents::indices : Contents::data);
  engine.backend().upload(x, 0, examples);
  const Value input = pass.input(examples);
  const std::vector<double> output =
      engine.values(pass.current(executable.forward(pass, {&input, 1})));
  if (!dy) return {.evaluation = output};
  executable.backward(pass, pass.input(engine.from_values(*dy, {dy->size()}, wide)));
  return {.training = output,
          .gradients = download(engine, parameters.list(), pass.gradients()),
          .buffers = download(engine, parameters.buffers(), buffers)};
}

// Three batches of the file's own size, against one of three times that. The weights are shaken,
// as a last layer of zeros would hide everything.
bool Network::stretches(const Parameters& parameters, const Dims& example,
                        std::size_t vocabulary) const try {
  std::mt19937 generator(0);
  const auto draw = [&] { return std::ldexp(static_cast<double>(generator()), -32); };
  Parameters shaken(0);
  for (const Parameter& p : parameters.list()) {
    std::vector<double> values = p.initial;
    for (double& value : values) value += (draw() - 0.5) / 64;
    shaken.add(p.name, p.shape, std::move(values));
  }
  for (const Parameter& p : parameters.buffers()) shaken.add_buffer(p.name, p.shape, p.initial);
  const Dims own = batch_of(exported_batch(), example);
  const std::size_t size = graph::size_of(own);
  std::vector<double> x(3 * size);
  const bool ids = input_kind() == graph::Input::indices;
  for (double& value : x)
    value = ids ? std::floor(draw() * static_cast<double>(vocabulary)) : draw();

  const std::vector<double> together = run(shaken, batch_of(3 * own[0], example), x).evaluation;
  std::vector<double> apart;
  for (std::size_t i = 0; i < 3; ++i) {
    std::ranges::copy(run(shaken, own, std::span(x).subspan(i * size, size)).evaluation,
                      std::back_inserter(apart));
  }
  // Only the order of some sums may differ.
  const auto magnitude = [](double value) { return std::abs(value); };
  const double tolerance = 1e-10 * std::abs(std::ranges::max(apart, {}, magnitude));
  return std::ranges::equal(together, apart,
                            [&](double a, double b) { return std::abs(a - b) <= tolerance; });
} catch (const std::exception&) {  // Its shapes do not fit, or its numbers overflow.
  return false;
}

}  // namespace onnx

OnnxModel::Source::Source(onnx::File parsed, std::string name, std::size_t limit)
    : file(onnx::with_pools_first(onnx::with_copies_apart(std::move(parsed), limit))),
      lowering(file, onnx::first_output(file)),
      input(onnx::only_input(file, lowering)),
      label(std::move(name)),
      most_numbers(limit) {
  if (const auto lost = onnx::lost_parameters(file); !lost.empty()) {
    onnx::refuse(
        "the exporter's optimiser has merged, folded or dropped the parameters {}, so training "
        "would not be the module's. Export it with optimize=False",
        fmt::join(lost, ", "));
  }
}

}  // namespace halp
