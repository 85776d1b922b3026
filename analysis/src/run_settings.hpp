// The options of a traced run.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace halp {

/// One value of `--layer`. What it leaves as it was is empty.
struct LayerException {
  std::vector<std::string> names;
  std::string role;
  std::string format;
  std::string rounding;
};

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

  bool bit_centered() const {
    return text("solver") == "halp" || text("solver").starts_with("bc-");
  }
  bool reduces_variance() const { return !text("solver").ends_with("sgd"); }
  bool fixed_point() const { return numbers_.contains("mu") || numbers_.contains("fixed_step"); }
  bool scaled() const { return text("scaling") == "tensor"; }
  bool convex() const { return text("model") == "linreg" || text("model") == "logreg"; }
  /// Whether the user's file was trained on with its features at their own scales.
  bool raw_features() const { return keys_.contains("data_notes") && number("standardize") == 0; }
  /// Whether every role and layer has one of these formats.
  bool formats_among(std::initializer_list<std::string_view> names) const;
  /// Whether the solver finds its own full gradient in fp64.
  bool full_gradient_in_fp64() const;

  /// A later one wins.
  std::vector<LayerException> layer_exceptions() const;
  const std::vector<double>& milestones() const { return milestones_; }
  /// The learning rate of the step that came after so many epochs.
  double learning_rate(double epochs) const;

 private:
  std::set<std::string> keys_;
  std::map<std::string, std::string> texts_;
  std::map<std::string, double> numbers_;
  std::vector<double> milestones_;
};

}  // namespace halp
