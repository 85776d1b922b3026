// Fits a file's input to the data's examples, and its output to their targets.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "exporters.hpp"
#include "halp/emu/names.hpp"
#include "halp/nn/graph_layer.hpp"
#include "network.hpp"
#include "support/available_memory.hpp"
#include "support/text.hpp"

namespace halp {
namespace onnx {
namespace {

using graph::text_of;

/// To change a file's batch size, halp runs six batches of that size, however few the data are.
constexpr std::size_t most_stretched = 4096;

/// The file, the model and the solver each hold every weight as a double, at least.
std::size_t numbers_that_fit() { return available_memory() / (3 * sizeof(double)); }

/// What `work` returns. Its errors get the model's name.
template <class Work>
auto naming(const std::string& label, const Work& work) try {
  const DefaultFloatEnvironment environment;
  return work();
} catch (const InputError& error) {
  refuse("{}: {}", label, error.what());
}

/// PyTorch's `mse_loss`: the mean of the squares over all elements.
class MeanSquaredError final : public Loss {
 public:
  Result compare(Pass& pass, const Value& output, const Batch& batch) const override {
    const auto elements = static_cast<double>(output.shape().size());
    return SquaredLoss().compare(pass, output, {batch.inputs, batch.targets, elements / 2});
  }
};

/// The layers of OnnxModel::outline().
class Names final : public Layer {
 public:
  explicit Names(std::vector<std::string> names) : Layer("model"), names_(std::move(names)) {}

  void list_names(std::vector<std::string>& names) const override {
    names.insert(names.end(), names_.begin(), names_.end());
  }

 private:
  Value output(Pass& /*pass*/, const Value& /*x*/) override { refuse("an outline cannot run"); }
  Value input_gradient(Pass& pass, const Value& dy) override { return output(pass, dy); }

  std::vector<std::string> names_;
};

/// How an example becomes the file's input.
struct InputForm {
  Dims dims;
  bool moves_channels = false;  // From last to first.
};

InputForm input_form(const std::optional<Dims>& declared, const OnnxTask& task) {
  const Dims& given = task.example;
  const auto fits = [&](const Dims& dims) {
    return !declared || std::ranges::equal(*declared, dims, [](std::size_t wanted, std::size_t is) {
      return wanted == 0 || wanted == is;
    });
  };
  const bool image = given.size() == 3;
  const Dims planes = image ? Dims{given[2], given[0], given[1]} : Dims();
  if (image && fits(planes) && (task.channels_last || !fits(given))) return {planes, true};
  if (fits(given)) return {given};
  const Dims wanted = graph::without_ones(*declared);
  if (graph::size_of(wanted) == graph::size_of(given) &&
      (wanted.size() == 1 || graph::without_ones(given).size() == 1 ||
       wanted == graph::without_ones(given))) {
    return {*declared, task.channels_last};  // PyTorch flattens an image plane by plane.
  }
  refuse("it takes examples of shape {}{}, but the data's have shape {}", text_of(*declared),
         std::ranges::count(*declared, 0) > 0 ? ", where 0 is any size" : "", text_of(given));
}

/// The axis of one example's output along which its classes lie.
std::size_t class_axis(const Dims& output, const Dims& target, bool ids,
                       std::vector<std::string>& warnings) {
  const auto fits = [&](std::size_t begin, std::size_t end) {
    const auto rest = std::span(output).first(end).subspan(begin);
    return graph::without_ones({rest.begin(), rest.end()}) == graph::without_ones(target);
  };
  const bool last = !output.empty() && fits(0, output.size() - 1);
  const bool first = output.size() > 1 && fits(1, output.size());
  if (first && last && output[0] > 1) {
    const std::string doubt = fmt::format(
        "outputs have shape {} and their targets {}, so the classes may lie along the first axis "
        "or the last",
        text_of(output), text_of(target));
    if (!ids) refuse("its {}. Give the classes another number than that of the places", doubt);
    warnings.push_back("the model's " + doubt + ". The last is taken, as in a language model");
  }
  if (!first && !last) {
    refuse(
        "an example's outputs have shape {} and its targets {}, but cross_entropy needs one more "
        "axis in the outputs, the first or the last, for the classes. To predict numbers, use "
        "--loss mse",
        text_of(output), text_of(target));
  }
  return last ? output.size() - 1 : 0;
}

std::vector<std::string> notes_on(const Parameters& parameters, const Context& context) {
  std::vector notes{fmt::format("{} trained, and {} frozen or kept as statistics",
                                counted(parameters.list().size(), "tensor"),
                                parameters.buffers().size())};
  if (context.fixed_norms > 0) {
    notes.push_back(counted(context.fixed_norms, "batch norm") +
                    " in evaluation mode, with fixed statistics");
  }
  if (context.idle_dropouts > 0) {
    notes.push_back(counted(context.idle_dropouts, "dropout") + " in evaluation mode, and so off");
  }
  return notes;
}

std::vector<std::string> warnings_on(const OnnxModel::Source& source, const Weights& weights,
                                     const OnnxTask& task) {
  std::vector<std::string> warnings;
  if (!weights.doubtful.empty()) {
    warnings.push_back(
        fmt::format("{} does not say whether these tensors are parameters or constants: {}. They "
                    "are trained, unless --freeze names them",
                    source.label, fmt::join(weights.doubtful, ", ")));
  }
  if (!weights.folded.empty()) {
    warnings.push_back(fmt::format(
        "the exporter of {} computed these weights from the module's: {}. So any ties between "
        "them, and any batch norm folded into them, are lost. halp.export_onnx keeps those",
        source.label, fmt::join(weights.folded, ", ")));
  }
  if (lost_detach(source.file)) {
    warnings.push_back(fmt::format(
        "the exporter's optimiser has removed a detach() from {}, so gradients now pass there. "
        "Export it with optimize=False",
        source.label));
  }
  const std::string_view last = source.lowering.last_operator();
  if (task.prediction == Prediction::classes && (last == "Softmax" || last == "Sigmoid")) {
    warnings.push_back(fmt::format(
        "{} ends in a {}, but cross_entropy takes scores, and applies a softmax of its own",
        source.label, last));
  }
  return warnings;
}

/// How the file's output becomes the rows that the loss takes.
struct OutputForm {
  Layout layout;        // Of one example's.
  std::size_t columns;  // The classes, or all of an example's numbers.
  std::size_t axis;     // Of a batch: the one that goes last.
};

OutputForm output_form(const Dims& output, const OnnxTask& task, bool ids,
                       std::vector<std::string>& warnings) {
  if (task.prediction != Prediction::classes) {
    if (graph::without_ones(output) != graph::without_ones(task.target)) {
      refuse("an example's outputs have shape {}, but mse needs that of its targets, {}",
             text_of(output), text_of(task.target));
    }
    return {{.dims = output}, graph::size_of(output), output.size()};
  }
  const std::size_t axis = class_axis(output, task.target, ids, warnings);
  OutputForm form{{.dims = output}, output[axis], 1 + axis};
  if (task.classes > form.columns) {
    refuse(
        "it has outputs for {} classes, counted from 0, but the data have {}. For labels that "
        "count from 1, add --text-labels; to predict numbers, --loss mse",
        form.columns, task.classes);
  }
  if (axis + 1 < output.size()) {
    form.layout.view = {graph::size_of(output) / form.columns, form.columns};
    form.layout.axes = {1, 0};
  }
  return form;
}

FittedModel fit(const std::shared_ptr<const OnnxModel::Source>& source,
                const std::optional<Dims>& declared, const OnnxTask& task) {
  Weights weights = find_weights(source->file, source->lowering, task.frozen);
  if (weights.parameters.list().empty()) refuse("it has no weight to train");
  std::vector<std::string> warnings = warnings_on(*source, weights, task);
  const Network network(source, weights.by_tensor);
  const graph::Input kind = network.input_kind();
  const InputForm in = input_form(declared, task);
  const std::size_t exported = network.exported_batch();
  if (exported > most_stretched && exported != task.batch_sizes.at(0)) {
    refuse(
        "it was exported for batches of exactly {}, and halp changes no batch size over {}. Export "
        "it with a dynamic first axis",
        exported, most_stretched);
  }

  Graph trial;
  Context found{trial};
  const Dims trial_dims = batch_of(exported != 0 ? exported : task.batch_sizes.at(0), in.dims);
  const Node y = network.lower(found, trial.input(trial_dims, kind));
  found.require_ids(task.ids.first, task.ids.second);
  const OutputForm out = output_form({y.dims().begin() + 1, y.dims().end()}, task,
                                     kind == graph::Input::indices, warnings);

  // This check runs the model, so it waits until a batch has another size.
  const auto stretches = [=, frozen = task.frozen, vocabulary = found.vocabulary.value_or(2),
                          known = std::make_shared<std::optional<bool>>()] {
    if (!*known) {
      const Weights own = find_weights(source->file, source->lowering, frozen);
      *known = network.stretches(own.parameters, in.dims, vocabulary);
    }
    return **known;
  };
  const auto build = [=, example = task.example](Graph& graph, const Node& batch) {
    const std::size_t count = batch.dims()[0];
    if (exported != 0 && count != exported && !stretches()) {
      refuse(
          "it was exported for batches of exactly {0}, which its operators rely on, but a batch "
          "has {1}. Export it with a dynamic first axis, or use --batch-size {0} and a multiple "
          "of {0} examples",
          exported, count);
    }
    const Node x =
        in.moves_channels ? move_axis(reshape(batch, batch_of(count, example)), 3, 1) : batch;
    Context context{graph};
    const Node own = network.lower(context, reshape(x, batch_of(count, in.dims)));
    if (own.dims() != batch_of(count, out.layout.dims)) {
      refuse("its output's shape changes with the batch");
    }
    return reshape(move_axis(own, out.axis, own.rank() - 1),
                   {own.size() / out.columns, out.columns});
  };
  // Whatever a short batch would run into is found now, and not at the end of an epoch.
  for (const bool training : {true, false}) {
    const Dims& counts = training ? task.batch_sizes : task.test_batch_sizes;
    for (const std::size_t count : std::set(counts.begin(), counts.end())) {
      Graph graph(training);
      build(graph, graph.input(batch_of(count, task.example), kind));
    }
  }
  Sequential layers;
  layers.add<graph::GraphLayer>(Shape{task.batch_sizes[0], graph::size_of(task.example)}, kind,
                                build);

  std::vector<std::string> notes = notes_on(weights.parameters, found);
  std::unique_ptr<Loss> loss = std::make_unique<MeanSquaredError>();
  if (task.prediction == Prediction::classes) loss = std::make_unique<CrossEntropy>();
  return {Model(std::move(weights.parameters), std::move(layers), std::move(loss)), out.layout,
          std::move(notes), std::move(warnings)};
}

}  // namespace
}  // namespace onnx

bool is_onnx_file(std::string_view name) { return lower_case(name).ends_with(".onnx"); }

OnnxModel::OnnxModel(const std::filesystem::path& path) {
  const std::string label = fmt::format("the model '{}'", path.string());
  const std::size_t limit = onnx::numbers_that_fit();
  source_ = onnx::naming(label, [&] {
    const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
    return std::make_shared<Source>(onnx::parse_file(onnx::read_bytes(path), folder, limit), label,
                                    limit);
  });
}

OnnxModel::OnnxModel(std::string_view bytes, std::string label,
                     std::optional<std::size_t> most_numbers) {
  const std::size_t limit = most_numbers ? *most_numbers : onnx::numbers_that_fit();
  source_ = onnx::naming(label, [&] {
    return std::make_shared<Source>(onnx::parse_file(bytes, std::nullopt, limit), label, limit);
  });
}

std::uint32_t OnnxModel::checksum() const { return source_->file.checksum; }

bool OnnxModel::takes_ids() const { return !onnx::is_real(source_->input.type); }

std::optional<graph::Dims> OnnxModel::example() const {
  std::optional<graph::Dims> dims = source_->input.dims;
  if (dims) dims->erase(dims->begin());
  return dims;
}

Model OnnxModel::outline(std::span<const std::string> frozen) const {
  return onnx::naming(source_->label, [&] {
    onnx::Weights weights = onnx::find_weights(source_->file, source_->lowering, frozen);
    Sequential layers;
    layers.add<onnx::Names>(onnx::layer_names(source_->lowering, weights));
    return Model(std::move(weights.parameters), std::move(layers),
                 std::make_unique<CrossEntropy>());
  });
}

FittedModel OnnxModel::fit(const OnnxTask& task) const {
  return onnx::naming(source_->label, [&] { return onnx::fit(source_, example(), task); });
}

OnnxProbe OnnxModel::probe(const graph::Dims& dims, std::span<const double> x,
                           std::span<const double> dy) const {
  return onnx::naming(source_->label, [&] {
    if (dims.empty()) onnx::refuse("a batch must have an axis");
    const onnx::Weights weights = onnx::find_weights(source_->file, source_->lowering, {});
    const onnx::Network network(source_, weights.by_tensor);
    OnnxProbe probe = network.run(weights.parameters, dims, x, dy);
    probe.evaluation = network.run(weights.parameters, dims, x).evaluation;
    return probe;
  });
}

}  // namespace halp
