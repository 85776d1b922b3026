// The parts of a run's arithmetic that can be widened, and the options that widen them.
#pragma once

#include "bisection.hpp"
#include "halp/analysis/damage.hpp"
#include "trials.hpp"

namespace halp::blaming {

struct Suspect {
  enum class Kind : std::uint8_t { tensors, accumulator, center, delta_rule };

  Kind kind;
  double suspicion = 0;  // It only orders the trials. About the share of a result that it spoils.
  Damage damage{};       // For tensors: their layer and role, and the worst that the trace shows.
  Precision precision{};
};

class Suspects {
 public:
  /// Those that are narrower than `wide`, in the model's order. `hints` are the trace's findings.
  Suspects(const Experiment& experiment, std::span<const Damage> damage,
           std::span<const Finding> hints, const Format& wide);

  const Suspect& operator[](std::size_t index) const { return all_.at(index); }
  Subset all() const;
  /// Each role's tensors together, and each other suspect alone. The likeliest come first.
  std::vector<Subset> by_role() const;
  /// Each of these alone, likewise.
  std::vector<Subset> one_by_one(const Subset& subset) const;
  /// Whether these include every suspect in a role.
  bool spans(const Subset& subset, Role role) const;

  /// The options that make these wide.
  Changes widen(const Subset& subset) const { return widen(subset, wide_); }
  /// The same with another format for their tensors.
  Changes widen(const Subset& subset, const Format& format) const;
  /// The options that make products sum in a format.
  Changes sum_in(const Format& format) const;
  /// The options that make their tensors round stochastically.
  Changes round_stochastically(const Subset& subset) const;

 private:
  void add_tensors(const Model& model, std::span<const Damage> damage);
  std::vector<Subset> likeliest_first(std::vector<Subset> parts) const;
  Changes set_tensors(const Subset& subset, const std::optional<Format>& format) const;

  const ResolvedRun& run_;
  Format wide_;
  std::vector<Suspect> all_;
};

/// Whether a format has less precision or less range than another.
bool is_narrower(const Format& format, const Format& than);

}  // namespace halp::blaming
