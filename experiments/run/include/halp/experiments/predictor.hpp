/// \file
/// A trained model's outputs for new examples.
#pragma once

#include "halp/experiments/run_spec.hpp"
#include "halp/experiments/safetensors.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

/// How to evaluate a run's model as the run evaluates its test set: in the same precision and
/// batches, without dropout and with batch norm's running statistics. It holds no data, weights or
/// device, so it is cheap to keep.
///
///     RunResult result = run(spec);
///     Experiment& done = *result.experiment;
///     const Predictor predictor(done.config(), done.data());
///     HostArray y = predictor.predict(done.weights(result.summary), {1, 64}, std::span(x));
class Predictor {
 public:
  /// One example after another.
  using Numbers = decltype(ExampleArrays::inputs);

  /// For a run on these data.
  Predictor(const ResolvedRun& run, const Dataset& data);

  /// Builds the model.
  Model model() const { return onnx_ ? onnx_->fit(task_).model : kind_.make(options_); }

  /// The outputs for examples that are laid out as the training examples were given, and that are
  /// then prepared as those were. Words are ids [steps, sequences], and text is ids [passages,
  /// characters]; each id gets a row of outputs. A user's model gives its own shape. `poll` is
  /// called before each batch, and may throw. \throws InputError for another shape, a number that
  /// is not finite or an id that is none.
  HostArray predict(
      const SavedTensors& weights, const std::vector<std::size_t>& dims, Numbers examples,
      const std::function<void()>& poll = [] {}) const;

  /// A model with its weights on an engine, for batches that are there too.
  class Session {
   public:
    /// `predictor` and `engine` must outlive it. \throws InputError if the weights do not fit.
    Session(const Predictor& predictor, Engine& engine, const SavedTensors& weights)
        : Session(predictor, engine, weights, predictor.model()) {}
    /// The same, with the model built already.
    Session(const Predictor& predictor, Engine& engine, const SavedTensors& weights, Model model);
    /// The outputs for the next batch.
    HostArray run(Batch batch);

   private:
    const Predictor& predictor_;
    Model model_;
    std::vector<Tensor> weights_;
    Pass pass_;
    std::size_t batches_ = 0;
  };

  PrecisionPolicy precision;  ///< That of the passes.

 private:
  bool takes_ids() const { return options_.vocabulary > 0; }
  void require_shape(const std::vector<std::size_t>& dims) const;
  std::vector<double> prepare(Numbers examples, std::size_t size, std::size_t first,
                              std::size_t count) const;

  FittedModel fit(std::size_t count, Numbers examples) const;

  std::optional<OnnxModel> onnx_;
  OnnxTask task_;
  NamedModel kind_;
  ModelOptions options_;
  Preparation preparation_;
  Shape batch_;  // Of the first training batch.
  std::size_t batch_size_;
  bool flat_;
  Device device_;
  int threads_;
  RandomStream random_;
};

}  // namespace halp
