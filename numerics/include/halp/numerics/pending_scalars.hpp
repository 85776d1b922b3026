/// \file
/// Numbers that the host wants from a device, but not yet.
#pragma once

#include <vector>

#include "halp/numerics/backend.hpp"

namespace halp {

/// A list of one-element tensors, such as losses and norms, that are read back together. Reading
/// each as soon as it is computed would make a GPU's queue run dry several times in every step.
class PendingScalars {
 public:
  /// The sum of some consecutive numbers.
  struct Entry {
    std::size_t first = 0;  ///< The position of the first.
    std::size_t count = 0;  ///< How many there are. With none, the sum is 0.
  };

  /// An empty list, for tensors of this back end.
  explicit PendingScalars(Backend& backend) : backend_(backend) {}

  /// How many numbers have been posted.
  std::size_t size() const { return numbers_.size(); }
  /// Appends a number. Nothing may be stored in its tensor from now on.
  /// \throws InputError unless the tensor has one element.
  Entry post(const Tensor& number);
  /// The sum of all that were posted from this position on.
  Entry since(std::size_t first) const { return {first, size() - first}; }

  /// The tensors that have been posted since the last fetch(), with all their digits.
  std::span<const Tensor> unread() const { return unread_; }
  /// Waits for the numbers that have not been read yet, and reads them.
  void fetch();
  /// An entry's value. It calls fetch() if it must.
  double read(Entry entry);
  /// Forgets every entry.
  void clear();

 private:
  Backend& backend_;
  std::vector<Tensor> unread_;  // The last of the numbers.
  std::vector<double> numbers_;
};

}  // namespace halp
