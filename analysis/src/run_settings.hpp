// The options of a traced run.
#pragma once

#include <map>
#include <string>

namespace halp {

/// A trace's config. A key that is missing, or of another type, gives the fallback.
class RunSettings {
 public:
  /// \throws InputError unless `config` is a JSON object.
  explicit RunSettings(const std::string& config);

  std::string text(const std::string& key, const std::string& fallback = "") const {
    return texts_.contains(key) ? texts_.at(key) : fallback;
  }
  /// True is 1.
  double number(const std::string& key, double fallback = 0) const {
    return numbers_.contains(key) ? numbers_.at(key) : fallback;
  }

  bool bit_centered() const {
    return text("solver") == "halp" || text("solver").starts_with("bc-");
  }
  bool reduces_variance() const { return !text("solver").ends_with("sgd"); }
  bool fixed_point() const { return numbers_.contains("mu") || numbers_.contains("fixed_step"); }
  bool scaled() const { return text("scaling") == "tensor"; }
  std::string weight_rounding() const { return text("weight_rounding", text("rounding")); }

 private:
  std::map<std::string, std::string> texts_;
  std::map<std::string, double> numbers_;
};

}  // namespace halp
