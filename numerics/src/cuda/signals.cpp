#include "cuda/signals.hpp"

#include <fmt/format.h>

namespace halp::cuda {
namespace {

/// Cells are cleared this many at a time, rather than with one more launch for each operation.
constexpr std::size_t cell_count = 4096;
/// An overflow's key is ~(store << name_bits | name), so the greatest is that of the first store.
constexpr int name_bits = 20;

bool is_native(const Precision& precision, Carrier carrier) {
  constexpr std::array own{formats::fp16, formats::bf16, formats::fp32, formats::fp64};
  return precision.format == own.at(static_cast<std::size_t>(carrier)) &&
         (precision.rounding == Rounding::near || carrier == Carrier::f64);
}

}  // namespace

// Without a mantissa, a tie goes by the parity of the exponent, which the short form does not see.
Rounder::Rounder(const Format& to, Rounding how) : format(to), mode(how) {
  if ((mode == Rounding::near || mode == Rounding::stoc) && format.mantissa_bits > 0 &&
      format.mantissa_bits <= 23 && format.subnormals == Subnormals::gradual &&
      format.fits_in<float>() && std::abs(format.min_exponent()) <= 126) {
    short_up_to = static_cast<float>(std::min(format.max(), 0x1p126));
  }
}

Signals::Signals(Queue& queue)
    : queue_(queue),
      flags_(allocate(sizeof(Flags))),
      cells_(allocate(cell_count * sizeof(Cell))),
      cells_used_(cell_count) {
  queue_.clear(flags(), sizeof(Flags));
}

Cell* Signals::fresh_cells(std::size_t count) {
  if (cells_used_ + count > cell_count) {
    queue_.clear(cells_.get(), cell_count * sizeof(Cell));
    cells_used_ = 0;
  }
  return reinterpret_cast<Cell*>(cells_.get()) + std::exchange(cells_used_, cells_used_ + count);
}

Cell* Signals::bad_index() {
  stale_ = true;
  return &flags()->bad_index;
}

std::size_t Signals::name_of(const Site& site, const Tensor& out) {
  const std::hash<std::string_view> hash;
  const std::size_t key = hash(site.owner) * 31 + hash(site.what);
  for (auto [found, end] = names_by_hash_.equal_range(key); found != end; ++found) {
    const Name& name = names_[found->second];
    if (name.owner == site.owner && name.what == site.what && name.precision == out.precision() &&
        name.contents == out.contents()) {
      return found->second;
    }
  }
  if (names_.size() >> name_bits != 0) throw InputError("a GPU run has over 2^20 kinds of store");
  names_.push_back({std::string(site.owner), std::string(site.what), out.precision(),
                    out.contents(), store_name(site, out)});
  return names_by_hash_.emplace(key, names_.size() - 1)->second;
}

Store Signals::store(const Tensor& out, const Site& site, RandomStream random) {
  const Precision& precision = out.precision();
  const View to = target(out, precision.scaling != Scaling::none);
  stale_ = true;
  return {.to = to,
          .rounder = {precision.format, precision.rounding},
          .native = is_native(precision, to.carrier),
          .random = random.segment(0),
          .overflow = site.may_overflow ? nullptr : &flags()->overflow,
          .key = ~(stores_++ << name_bits | name_of(site, out))};
}

void Signals::wait() {
  if (stale_) queue_.copy(&seen_, flags(), sizeof(Flags), cudaMemcpyDeviceToHost);
  queue_.wait();
  stale_ = false;
  if (seen_.bad_index == 0) return;
  queue_.clear(&flags()->bad_index, sizeof(Cell));
  throw InputError(
      fmt::format("an index is outside a table of {} rows", std::exchange(seen_.bad_index, 0)));
}

std::optional<std::string> Signals::take_overflow() {
  if (stale_) wait();
  if (seen_.overflow == 0) return std::nullopt;
  queue_.clear(&flags()->overflow, sizeof(Cell));
  const Cell store = ~std::exchange(seen_.overflow, 0);
  stores_before_overflow_ = store >> name_bits;
  return names_.at(store & ((Cell{1} << name_bits) - 1)).text;
}

}  // namespace halp::cuda
