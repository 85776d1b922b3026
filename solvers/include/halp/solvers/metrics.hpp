/// \file
/// What is measured after each epoch. Traces, checkpoints, reports, sweeps and Python all take
/// their columns from the table here.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <variant>

namespace halp {

/// One epoch.
struct EpochEvent {
  std::size_t epoch;                     ///< From 0.
  double train_loss;                     ///< The mean of the steps' losses.
  std::optional<double> test_loss;       ///< With the regulariser, if there are test batches.
  std::optional<double> test_accuracy;   ///< From 0 to 1, if the loss has one.
  double train_seconds;                  ///< Recentering included; evaluation and observers not.
  std::optional<double> full_grad_norm;  ///< In fp64, if asked for.
  std::optional<double> train_accuracy;  ///< On the training batches, if asked for.
};

/// A row of the table of metrics.
struct Metric {
  /// What kind of number it is, which decides how it is shown.
  enum class Unit : std::uint8_t { loss, fraction, norm, seconds };

  const char* name;   ///< Its column or key.
  const char* label;  ///< For people.
  Unit unit;          ///< Its kind.
  /// Where an epoch holds it.
  std::variant<double EpochEvent::*, std::optional<double> EpochEvent::*> field;
  bool on_request = false;  ///< Whether a report leaves it out unless it was measured.

  /// Its value in an epoch, if it was measured.
  std::optional<double> of(const EpochEvent& event) const {
    return std::visit([&](auto member) { return std::optional<double>(event.*member); }, field);
  }
  /// Sets it in a new epoch, from a file in which NaN stands for none.
  void read(EpochEvent& event, double value) const {
    if (std::isnan(value) && field.index() == 1) return;
    std::visit([&](auto member) { event.*member = value; }, field);
  }
};

/// The table. A new metric is a field of EpochEvent, a row here, and the code that measures it.
inline constexpr std::array metrics{
    Metric{"train_loss", "train loss", Metric::Unit::loss, &EpochEvent::train_loss},
    Metric{"test_loss", "test loss", Metric::Unit::loss, &EpochEvent::test_loss},
    Metric{"test_accuracy", "test accuracy", Metric::Unit::fraction, &EpochEvent::test_accuracy},
    Metric{"train_seconds", "seconds", Metric::Unit::seconds, &EpochEvent::train_seconds},
    Metric{"full_grad_norm", "gradient norm", Metric::Unit::norm, &EpochEvent::full_grad_norm,
           true},
    Metric{"train_accuracy", "train accuracy", Metric::Unit::fraction, &EpochEvent::train_accuracy,
           true},
};

}  // namespace halp
