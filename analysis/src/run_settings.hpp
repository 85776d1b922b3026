// The options of a traced run.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "halp/numerics/layer_override.hpp"
#include "halp/solvers/options.hpp"

namespace halp {

/// A trace's config. A key that is missing, or of another type, gives the fallback.
class RunSettings {
 public:
  /// \throws InputError unless `config` is a JSON object.
  explicit RunSettings(const std::string& config);

  std::string text(const std::string& key, const std::string& fallback = "") const {
    return texts_.contains(key) ? texts_.at(key) : fallback;
  }
  /// A Boolean counts as 0 or 1.
  double number(const std::string& key, double fallback = 0) const {
    return numbers_.contains(key) ? numbers_.at(key) : fallback;
  }

  bool bit_centered() const { return number("bit_centered") != 0; }
  bool reduces_variance() const { return number("reduces_variance") != 0; }
  bool fixed_point() const { return numbers_.contains("mu") || numbers_.contains("fixed_step"); }
  bool scaled() const { return text("scaling") == "tensor"; }
  bool adamw() const { return text("optimizer") == "adamw"; }
  /// See SolverOptions::penalty.
  double penalty() const { return adamw() ? 0 : number("reg"); }
  bool convex() const { return text("model") == "linreg" || text("model") == "logreg"; }
  /// Whether the user's file was trained on with its features at their own scales.
  bool raw_features() const {
    return own_data_ && number("standardize") == 0 && number("vocabulary") == 0;
  }
  /// Whether every role and layer has one of these formats.
  bool formats_among(std::initializer_list<std::string_view> names) const;
  /// Whether the solver finds its own full gradient in fp64.
  bool full_gradient_in_fp64() const;

  /// The least and the greatest size of a feature, if the run found those unusual; else none.
  const std::vector<double>& feature_sizes() const { return feature_sizes_; }
  /// A later one wins.
  const std::vector<LayerOverride>& layer_overrides() const { return overrides_; }
  /// The run's options, as far as Schedule::learning_rate needs them.
  const SolverOptions& schedule() const { return schedule_; }

 private:
  std::map<std::string, std::string> texts_;
  std::map<std::string, double> numbers_;
  bool own_data_ = false;
  std::vector<double> feature_sizes_;
  std::vector<LayerOverride> overrides_;
  SolverOptions schedule_;
};

}  // namespace halp
