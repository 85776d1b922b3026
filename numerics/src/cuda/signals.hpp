// The cells through which kernels signal to each other, and to the host.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/queue.hpp"

namespace halp::cuda {

class Signals {
 public:
  explicit Signals(Queue& queue);

  /// `count` cells that hold zero. They last until the next call.
  Cell* fresh_cells(std::size_t count);
  /// The cell for UseTable.
  Cell* bad_index();
  /// How a result is stored in `out`, which gets a scale if its precision has one.
  Store store(const Tensor& out, const Site& site, RandomStream random);

  /// Waits for all that is queued. \throws InputError if an index lay outside its table.
  void wait();
  std::optional<std::string> take_overflow();
  std::uint64_t stores() const { return stores_; }
  std::uint64_t stores_before_overflow() const { return stores_before_overflow_; }

 private:
  struct Flags {
    Cell overflow;
    Cell bad_index;
  };
  /// A kind of store. A Site's own text may be gone by the time that its overflow is read.
  struct Name {
    std::string owner, what;
    Precision precision;
    Contents contents;
    std::string text;
  };

  Flags* flags() const { return reinterpret_cast<Flags*>(flags_.get()); }
  std::size_t name_of(const Site& site, const Tensor& out);

  Queue& queue_;
  Memory flags_;
  Flags seen_{};        // The flags as last read,
  bool stale_ = false;  // and whether anything that was queued since could raise them.
  Memory cells_;
  std::size_t cells_used_;
  std::vector<Name> names_;
  std::unordered_multimap<std::size_t, std::size_t> names_by_hash_;
  std::uint64_t stores_ = 0;
  std::uint64_t stores_before_overflow_ = 0;
};

}  // namespace halp::cuda
