#include "halp/experiments/predictor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/solvers/schedule.hpp"
#include "model_setup.hpp"

namespace halp {
namespace {

using graph::Dims;

/// As Solver::evaluation_policy.
PrecisionPolicy evaluation_policy(const SolverOptions& options) {
  const bool wide = options.solver.family == Family::bit_centered || options.fixed_point ||
                    options.precision.master_weights;
  return wide ? options.precision.at_center() : options.precision;
}

}  // namespace

Predictor::Predictor(const ResolvedRun& run, const Dataset& data)
    : precision(evaluation_policy(run.solver)),
      onnx_(run.onnx),
      task_(onnx_task(run, data)),
      kind_(run.named_model()),
      options_(model_options(run, data)),
      preparation_(data.preparation),
      batch_(data.train.at(0).sparse ? Shape{1, data.example.size()}
                                     : data.train[0].inputs.shape()),
      batch_size_(run.data.batch_size),
      flat_(takes_flat_examples(run)),
      device_(run.device),
      threads_(run.threads),
      random_(Schedule(run.solver, 1).random(Use::evaluation, run.solver.epochs - 1)) {
  task_.batch_sizes.resize(1);  // A short batch need not be fit for training here.
}

void Predictor::require_shape(const Dims& dims) const {
  const auto refuse = [&dims](const std::string& wanted) {
    throw InputError(fmt::format("the examples have the shape [{}], but the model takes {}",
                                 fmt::join(dims, ", "), wanted));
  };
  if (dims.empty() || std::ranges::count(dims, 0) > 0) refuse("at least one example");
  if (kind_.intake == Intake::words) {
    if (dims.size() != 2) refuse("word ids as [steps, sequences]");
  } else if (kind_.intake == Intake::text) {
    if (dims.size() != 2 || dims[1] > options_.example.size()) {
      refuse(fmt::format("character ids as [passages, at most {}]", options_.example.size()));
    }
  } else {
    const Shape example = preparation_.given.value_or(options_.example);
    const Dims given = graph::without_ones({dims.begin() + 1, dims.end()});
    // With several channels, a flat image could be in either order.
    const bool flat = example.rank() == 3 && example[2] == 1 && given == Dims{example.size()};
    if (!flat && given != graph::without_ones(dims_of(example))) {
      refuse(fmt::format("[examples, {}]", fmt::join(dims_of(example), ", ")));
    }
  }
}

/// `count` examples of `size` numbers each, as the model is to get them.
std::vector<double> Predictor::prepare(Numbers examples, std::size_t size, std::size_t first,
                                       std::size_t count) const {
  const std::size_t features = preparation_.given ? preparation_.kept.size() : size;
  std::vector<double> values;
  for (std::size_t i = first; i < first + count; ++i) {
    for (std::size_t j = 0; j < features; ++j) {
      const std::size_t place = i * size + (preparation_.given ? preparation_.kept[j] : j);
      const double x = std::visit([place](auto all) -> double { return all[place]; }, examples);
      if (!std::isfinite(x)) {
        throw InputError(fmt::format("example {} holds {}: drop it, or fill it in", i, x));
      }
      if (takes_ids() &&
          (x < 0 || x >= static_cast<double>(options_.vocabulary) || x != std::floor(x))) {
        throw InputError(fmt::format("ids are whole numbers from 0 to {}, but one is {}",
                                     options_.vocabulary - 1, x));
      }
      values.push_back(preparation_.scales.empty() ? x : preparation_.scales[j](x));
    }
  }
  return values;
}

FittedModel Predictor::fit(std::size_t count, Numbers examples) const {
  if (!onnx_) return {model()};
  OnnxTask task = task_;
  task.test_batch_sizes = {std::min(count, batch_size_), (count - 1) % batch_size_ + 1};
  if (onnx_->takes_ids()) {
    widen_id_range(task.ids, prepare(examples, options_.example.size(), 0, count));
  }
  return onnx_->fit(task);
}

HostArray Predictor::predict(const SavedTensors& weights, const Dims& dims, Numbers examples,
                             const std::function<void()>& poll) const {
  const DefaultFloatEnvironment environment;
  require_shape(dims);
  const std::size_t size = graph::size_of(std::span(dims).subspan(1));
  if (std::visit([](auto all) { return all.size(); }, examples) != dims[0] * size) {
    throw InputError("the examples do not fill their shape");
  }
  Engine engine(make_backend(device_, threads_));
  FittedModel fitted = fit(dims[0], examples);
  Session session(*this, engine, weights, std::move(fitted.model));
  // The first dimension of words is their steps, which cannot be taken apart.
  const std::size_t most = kind_.intake == Intake::words ? dims[0] : batch_size_;
  HostArray all;
  for (std::size_t first = 0; first < dims[0]; first += most) {
    poll();
    const std::size_t count = std::min(most, dims[0] - first);
    const std::vector<double> values = prepare(examples, size, first, count);
    const bool floats =
        std::ranges::all_of(values, [](double x) { return static_cast<float>(x) == x; });
    const Tensor inputs =
        takes_ids() || (onnx_ && onnx_->takes_ids())
            ? engine.empty({count, size}, {}, Contents::indices)
            : engine.empty(batch_.with(0, count), {floats ? formats::fp32 : formats::fp64},
                           Contents::data);
    engine.backend().upload(values, 0, inputs);
    const HostArray part = session.run({inputs, {}, 0});
    all.values.insert(all.values.end(), part.values.begin(), part.values.end());
    all.dims = part.dims.empty() ? Dims{1} : part.dims;
  }
  if (onnx_) {
    const std::size_t each = all.values.size() / dims[0];
    for (std::size_t i = 0; i < dims[0]; ++i) {
      const std::span own = std::span(all.values).subspan(i * each, each);
      std::ranges::copy(fitted.output.to_pytorch(own), own.begin());
    }
    all.dims = fitted.output.dims;
    all.dims.insert(all.dims.begin(), dims[0]);
  }
  if (takes_ids()) all.dims = {dims[0], dims[1], all.dims.back()};
  all.dims[0] = all.values.size() / graph::size_of(std::span(all.dims).subspan(1));
  return all;
}

Predictor::Session::Session(const Predictor& predictor, Engine& engine, const SavedTensors& weights,
                            Model model)
    : predictor_(predictor), model_(std::move(model)), pass_(engine) {
  const Problem problem(engine, model_, {}, {});
  require_fitting({weights, {}}, problem);
  for (const auto list : {model_.parameters(), model_.buffers()}) {
    for (const Parameter& tensor : list) {
      const Site site{tensor.name, "value", predictor.random_.fork(SIZE_MAX).fork(weights_.size())};
      weights_.push_back(engine.from_values(weights.at(tensor.name).values(), tensor.shape,
                                            predictor.precision.at(tensor.name, Role::weight),
                                            Contents::values, site));
    }
  }
}

HostArray Predictor::Session::run(Batch batch) {
  if (predictor_.flat_) batch.inputs = flat_examples(batch.inputs);
  const std::size_t trained = model_.parameters().size();
  pass_.begin(Pass::Kind::plain, predictor_.precision,
              {.parameters = std::span(weights_).first(trained),
               .buffers = std::span(weights_).subspan(trained),
               .purpose = Purpose::evaluation},
              predictor_.random_.fork(batches_++));
  const Tensor output = model_.output(pass_, batch);
  return {dims_of(output.shape()), pass_.engine().values(output)};
}

}  // namespace halp
