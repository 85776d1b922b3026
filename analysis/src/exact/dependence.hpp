// The exact linear dependences among the columns of a matrix of doubles.
//
// Floating point cannot tell a column that is a combination of others from one that is merely close
// to it. A double is an integer times a power of two, so elimination can run modulo a prime, where
// nothing is rounded. The answer is that over the rationals unless the prime divides one of the
// numbers that elimination meets, each of which has a chance of about 2^-62.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace halp::exact {

/// The null space of the rows that have been added: the vectors v with x·v = 0 for each row x.
class NullSpace {
 public:
  explicit NullSpace(std::size_t columns);

  /// Its elements must be finite.
  void add_row(std::span<const double> row);

  std::size_t dimension() const { return basis_.size(); }
  /// Whether a column takes part in any dependence.
  bool involves(std::size_t column) const { return probe_[column] != 0; }

 private:
  using Residues = std::vector<std::uint64_t>;

  void draw_probe();

  std::vector<Residues> basis_;
  Residues probe_;  // A random member. A row that is orthogonal to it is so to all.
  std::mt19937_64 random_;
};

}  // namespace halp::exact
