/// \file
/// Checks of a device against its twin: a GPU's is the CPU, and the CPU's is the scalar reference.
///
/// Each operation is repeated on the twin from the device's own operands, so that no difference
/// grows from one to the next. The results must have the same bits, except for cuBLAS's products,
/// which must lie within a bound that holds for any order of summation.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "halp/experiments/run_spec.hpp"

namespace halp {

/// How a device did in one check.
struct Agreement {
  std::size_t exact = 0;    ///< The operations that had to give the same bits.
  std::size_t bounded = 0;  ///< The products that had to lie within their bounds.
  double worst = 0;         ///< The greatest error of those, as a share of its bound.
  std::string failure;      ///< The first disagreement, if there was one.
};

/// The names of the groups of kernels.
std::vector<std::string_view> kernel_groups();
/// Runs one group of kernels on awkward shapes and values.
/// \throws InputError for an unknown group, or if the device cannot be used.
Agreement check_kernels(Device device, std::string_view group);

/// Runs LowFloat's fp16 and bf16 arithmetic in device code, on every code.
/// \throws InputError if the back end has no Baseline.
Agreement check_low_float(Engine& engine);

/// Takes three steps and an evaluation of a run, on made-up examples. Then it does so again without
/// the twin, and so without waiting after each operation, which must change no bit.
/// \throws InputError for a bad configuration, or if the device cannot be used.
Agreement check_training(RunSpec config);

/// How a model of tensor cores did on one type of factor, beside the GPU's own instruction.
struct CoreAgreement {
  Format factors;     ///< The type.
  std::string model;  ///< Such as "h100".
  /// Of the inner products. There is none if this build lacks the instruction.
  std::optional<Agreement> agreement;
};

/// Sets halp's model of the GPU's tensor cores against them, on each type that both take. There
/// are none for a GPU that has no model. \throws InputError if no GPU can be used.
std::vector<CoreAgreement> check_tensor_cores();

/// The models whose steps take_steps() takes: those of the paper.
inline constexpr std::array<std::string_view, 4> step_models{"logreg", "lenet", "lstm", "resnet"};

/// Trains one of them in fp16 for three short epochs, on made-up examples of the paper's sizes or,
/// if `quick`, on two at a time. Each epoch has one recentering, if the solver has any. The first
/// also pays for fresh memory. \returns the steps of an epoch.
std::size_t take_steps(Engine& engine, std::string_view model, std::string_view solver, bool quick,
                       const std::function<void()>& after_epoch);

/// The seconds that one of those steps takes, with its share of the recentering.
double step_seconds(Device device, std::string_view model, std::string_view solver, bool quick);

/// One of the back end's speeds, beside its Baseline's.
struct Rate {
  std::string task;       ///< What was done, and on how much.
  std::string_view unit;  ///< "GB/s" or "TFLOP/s".
  double ours;            ///< The back end's speed.
  std::string_view peer;  ///< What it is set against.
  double theirs;          ///< That one's speed.
};

/// Times element-wise work, rounding, sums, convolutions and products, and reports each as it ends.
/// It does nothing if the back end has no Baseline.
void measure_rates(Engine& engine, const std::function<void(const Rate&)>& report);

}  // namespace halp
