#include "cpu/blocks.hpp"

#include <atomic>
#include <cmath>

#include "cpu/map_kernels.hpp"
#include "halp/emu/block_array.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp::cpu {
namespace {

/// The cutting of an array into runs of whole blocks: several lines, or a part of one.
class Pieces {
 public:
  struct Piece {
    std::size_t first;
    BlockLayout layout;
  };

  Pieces(const BlockLayout& whole, const Format& format) : whole_(whole) {
    constexpr std::size_t target = 4096;  // As doubles, they stay in the L1 cache.
    const auto block = static_cast<std::size_t>(format.blocks.size);
    const std::size_t line = whole.length * whole.inner;
    lines_ = std::max<std::size_t>(target / line, 1);
    length_ = line <= target ? whole.length
                             : std::max<std::size_t>(target / (block * whole.inner), 1) * block;
    per_line_ = (whole.length + length_ - 1) / length_;
  }

  std::size_t count() const { return (whole_.outer + lines_ - 1) / lines_ * per_line_; }

  /// None is greater than the first.
  Piece operator[](std::size_t i) const {
    const std::size_t line = i / per_line_ * lines_;
    const std::size_t start = i % per_line_ * length_;
    return {(line * whole_.length + start) * whole_.inner,
            {std::min(lines_, whole_.outer - line), std::min(length_, whole_.length - start),
             whole_.inner}};
  }

 private:
  BlockLayout whole_;
  std::size_t lines_;
  std::size_t length_;
  std::size_t per_line_;
};

/// A call with its scales chosen.
struct Store {
  const BlockCall& call;
  Elements source;
  int from_scale;
  BlockScales scales;

  /// Whether the elements go from floats to floats as they are.
  bool direct() const {
    return !source.wide && !host(call.to).wide && from_scale == scales.exponent;
  }

  template <class T>
  void round_piece(const T* from, T* to, const Pieces::Piece& piece) const {
    const std::size_t size = piece.layout.size();
    const Precision& precision = call.to.precision();
    round(std::span(from, size), std::span(to, size), piece.layout, precision.format,
          precision.rounding, {call.site.random, piece.first}, scales.factor);
  }

  /// Returns whether the piece's results are finite.
  bool run(const Pieces::Piece& piece, double* scratch) const {
    const std::size_t size = piece.layout.size();
    if (direct()) {
      round_piece(static_cast<const float*>(source.first) + piece.first,
                  elements<float>(call.to) + piece.first, piece);
    } else {
      const double* from = scratch;
      if (source.wide) {
        from = static_cast<const double*>(source.first) + piece.first;
      } else {
        std::copy_n(static_cast<const float*>(source.first) + piece.first, size, scratch);
      }
      multiply(from, scratch, size, std::ldexp(1.0, from_scale), std::ldexp(1.0, -scales.exponent));
      round_piece(scratch, scratch, piece);
      if (host(call.to).wide) {
        std::copy_n(scratch, size, elements<double>(call.to) + piece.first);
      } else {
        convert(scratch, elements<float>(call.to) + piece.first, size);
      }
    }
    bool finite = true;
    with_elements(call.to, [&](const auto* first) {
      finite = std::isfinite(largest_of(first + piece.first, size));
    });
    return finite;
  }
};

}  // namespace

bool round_blocks(const BlockCall& call, Elements source, ThreadPool& pool) {
  const Precision& precision = call.to.precision();
  double largest = 0;
  if (precision.scaling != Scaling::none || precision.format.blocks.scale == BlockScale::e4m3) {
    with_elements(source, [&](const auto* first) {
      largest = largest_finite(std::span(first, call.from.size()));
    });
  }
  const int from_scale = host(call.from).scale;
  const Store store{call, source, from_scale,
                    choose_block_scales(std::ldexp(largest, from_scale), precision)};
  const Pieces pieces(call.layout, precision.format);
  std::atomic<bool> finite = true;
  pool.split(pieces.count(), pool.worthwhile(2 * call.layout.size()),
             store.direct() ? 0 : pieces[0].layout.size() * sizeof(double),
             [&](std::size_t begin, std::size_t end, void* scratch) {
               for (std::size_t i = begin; i < end; ++i) {
                 if (!store.run(pieces[i], static_cast<double*>(scratch))) finite = false;
               }
             });
  host(call.to).scale = store.scales.exponent;
  return finite;
}

}  // namespace halp::cpu
