// Cuts a product into tiles for the kernels of sum_kernels.hpp. A tile's sums stay with it from the
// first term to the last, so no tile size or thread count can change a bit.
#include "cpu/emulate.hpp"

#include <algorithm>
#include <new>

namespace halp::cpu {
namespace {

double entry(const Matrix& matrix, std::size_t i, std::size_t j) {
  const std::size_t place = matrix.rows[i] + matrix.columns[j];
  return matrix.elements.wide ? static_cast<const double*>(matrix.elements.first)[place]
                              : static_cast<const float*>(matrix.elements.first)[place];
}

/// The definition itself, for what no kernel can do.
template <class T>
void multiply_scalars(const Product<T>& product, const Emulation& emulation, ThreadPool& pool) {
  const std::size_t size = product.m * product.n;
  pool.split(
      size, pool.worthwhile(50 * size * product.k), 0,
      [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
        for (std::size_t e = begin; e < end; ++e) {
          const std::size_t i = e / product.n;
          const std::size_t j = e % product.n;
          const std::size_t place = product.c_rows[i] + j;
          product.c[place] = static_cast<T>(dot_product(
              emulation.plan, product.k, [&](std::size_t p) { return entry(product.a, i, p); },
              [&](std::size_t p) { return entry(product.b, p, j); }, 0, emulation.random, place));
        }
      });
}

/// Cuts the packed terms, which are `depth` of a sum of `count`, where chunks end. It calls
/// `add(terms)`, counting within the tile, and `end_chunk(last_term)`, counting within the sum.
template <class Add, class EndChunk>
void for_each_chunk(const AccumulationPlan& plan, Span depth, std::size_t count, const Add& add,
                    const EndChunk& end_chunk) {
  const std::size_t chunk = plan.chunk != 0 ? plan.chunk : count;
  for (std::size_t p = depth.begin; p < depth.end;) {
    const std::size_t chunk_end = std::min(p - p % chunk + chunk, count);
    const std::size_t end = std::min(chunk_end, depth.end);
    add(Span{p - depth.begin, end - depth.begin});
    if (plan.chunk != 0 && end == chunk_end) end_chunk(end - 1);
    p = end;
  }
}

template <class Tile, class Sums>
void clear(const Tile& tile, Sums& sums) {
  std::fill_n(sums.begin(), tile.rows * Tile::max_columns, 0);
}

/// Sums in a format, by arithmetic in `T`.
template <class T>
class InSteps {
 public:
  using Tile = SumTile<T>;

  /// The method, if `T` can do it.
  static std::optional<InSteps> make(const Emulation& emulation) {
    if (!emulation.a.fits_in<T>() || !emulation.b.fits_in<T>()) return std::nullopt;
    const AccumulationPlan& plan = emulation.plan;
    const Extent terms = emulation.a * emulation.b;
    const auto inner =
        grid_for<T>(plan.format, plan.rounding, terms, plan.fused && sum_kernels_fuse());
    if (!inner) return std::nullopt;
    return InSteps(
        emulation, *inner,
        grid_for<double>(plan.result, plan.rounding, extent_of_sums(plan.format, terms)));
  }

  /// Adds the packed terms, which are `depth` of a sum of `count`.
  void advance(Tile& tile, Span depth, std::size_t count) const {
    for_each_chunk(
        plan_, depth, count,
        [&](Span terms) {
          add_terms(tile, {inner_, plan_.fused, random_, depth.begin, terms});
        },
        [&](std::size_t last_term) { end_chunk(tile, last_term); });
  }

  double result(const Tile& tile, std::size_t place) const {
    if (plan_.chunk == 0) return inner_.value(tile.sums[place]);
    return outer_ ? outer_->value(tile.totals[place]) : tile.totals[place];
  }

 private:
  InSteps(const Emulation& emulation, const Grid& inner, const std::optional<Grid>& outer)
      : plan_(emulation.plan), random_(emulation.random), inner_(inner), outer_(outer) {}

  void end_chunk(Tile& tile, std::size_t last_term) const {
    const TermBits bits = TermBits::of(random_, last_term, TermBits::Use::total);
    if (outer_) {
      add_chunk(tile, inner_, *outer_, bits);
    } else {
      add_chunk_in_scalars(tile, bits);
    }
    clear(tile, tile.sums);
  }

  /// For totals in fp64, or in another format for which a double has no bits to spare.
  void add_chunk_in_scalars(Tile& tile, TermBits bits) const {
    const bool native = plan_.result == formats::fp64 && plan_.rounding == Rounding::near;
    const bool draws = is_stochastic(plan_.rounding);
    for (std::size_t row = 0; row < tile.rows * Tile::max_columns; row += Tile::max_columns) {
      for (std::size_t e = row; e < row + tile.columns; ++e) {
        const double sum = inner_.value(tile.sums[e]);
        double& total = tile.totals[e];
        total = native ? total + sum
                       : add(total, sum, plan_.result, plan_.rounding,
                             draws ? bits.word(tile.keys[e]) : 0);
      }
    }
  }

  AccumulationPlan plan_;
  RandomStream random_;
  Grid inner_;
  std::optional<Grid> outer_;
};

/// Sums on tensor cores.
struct InBlocks {
  using Tile = CoreTile;

  void advance(Tile& tile, Span depth, std::size_t count) const {
    for_each_chunk(
        plan, depth, count, [&](Span terms) { add_blocks(tile, plan, terms); },
        [&](std::size_t /*last_term*/) { end_chunk(tile); });
  }
  double result(const Tile& tile, std::size_t place) const {
    return plan.chunk != 0 ? tile.totals[place] : tile.sums[place];
  }

  void end_chunk(Tile& tile) const {
    // The sum of two floats may be rounded to a double on its way to a float.
    const bool floats = plan.result == formats::fp32 && plan.format.fits_in<float>();
    for (std::size_t row = 0; row < tile.rows * Tile::max_columns; row += Tile::max_columns) {
      for (std::size_t e = row; e < row + tile.columns; ++e) {
        double& total = tile.totals[e];
        total = floats ? static_cast<float>(total + tile.sums[e])
                       : add(total, tile.sums[e], plan.result);
      }
    }
    clear(tile, tile.sums);
  }

  AccumulationPlan plan;
};

/// Copies the factors of some terms, and fills them out with zeros.
template <class Tile, class Out>
void pack(Tile& tile, const Product<Out>& product, Span rows, Span columns, Span depth) {
  copy_part(product.a, rows, depth, tile.a.data(), Tile::a_stride);
  std::fill(tile.a.begin() + rows.size() * Tile::a_stride,
            tile.a.begin() + tile.rows * Tile::a_stride, 0);
  if (columns.size() < tile.columns) {
    std::fill_n(tile.b.begin(), depth.size() * Tile::max_columns, 0);
  }
  copy_part(product.b, depth, columns, tile.b.data(), Tile::max_columns);
}

template <class Method, class Out>
void multiply_tile(const Method& method, typename Method::Tile& tile, const Product<Out>& product,
                   const Emulation& emulation, Span rows, Span columns) {
  using Tile = typename Method::Tile;
  const auto for_each_sum = [&](const auto& visit) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::size_t first = product.c_rows[rows.begin + i] + columns.begin;
      for (std::size_t j = 0; j < columns.size(); ++j) visit(i * Tile::max_columns + j, first + j);
    }
  };
  tile.rows = ceil_div(rows.size(), Tile::row_multiple) * Tile::row_multiple;
  tile.columns = ceil_div(columns.size(), Tile::column_multiple) * Tile::column_multiple;
  if (is_stochastic(emulation.plan.rounding)) {
    for_each_sum([&tile, random = emulation.random](std::size_t place, std::size_t element) {
      tile.keys[place] = TermBits::key(random, element);
    });
  }
  clear(tile, tile.sums);
  if (emulation.plan.chunk != 0) clear(tile, tile.totals);
  for (std::size_t p = 0; p < product.k; p += Tile::max_depth) {
    const Span depth{p, std::min(p + Tile::max_depth, product.k)};
    pack(tile, product, rows, columns, depth);
    method.advance(tile, depth, product.k);
  }
  for_each_sum([&](std::size_t place, std::size_t element) {
    product.c[element] = static_cast<Out>(method.result(tile, place));
  });
}

template <class Method, class Out>
void multiply_tiles(const Method& method, const Product<Out>& product, const Emulation& emulation,
                    ThreadPool& pool) {
  using Tile = typename Method::Tile;
  // Threads share out strips of a few rows, and each joins its own into tiles.
  const std::size_t down = ceil_div(product.m, Tile::row_multiple);
  const std::size_t across = ceil_div(product.n, Tile::max_columns);
  const std::size_t cycles = 6 * product.m * product.k * ceil_div(product.n, Tile::column_multiple);
  const auto work = [&](std::size_t strip, std::size_t end, void* scratch) {
    Tile& tile = *new (scratch) Tile;
    while (strip < end) {
      const std::size_t i = strip % down * Tile::row_multiple;
      const std::size_t j = strip / down * Tile::max_columns;
      const std::size_t height = std::min(Tile::max_rows, (end - strip) * Tile::row_multiple);
      const Span rows{i, std::min(i + height, product.m)};
      multiply_tile(method, tile, product, emulation, rows,
                    {j, std::min(j + Tile::max_columns, product.n)});
      strip += ceil_div(rows.size(), Tile::row_multiple);
    }
  };
  pool.split(down * across, pool.worthwhile(cycles), sizeof(Tile), work);
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, const std::optional<Emulation>& emulation,
              ThreadPool& pool) {
  if (!emulation) return multiply(product, pool);
  const auto run = [&](const auto& method) { multiply_tiles(method, product, *emulation, pool); };
  if (has_sum_kernels()) {
    if (emulation->plan.core.block != 0) return run(InBlocks{emulation->plan});
    if (const auto method = InSteps<float>::make(*emulation)) return run(*method);
    if (const auto method = InSteps<double>::make(*emulation)) return run(*method);
  }
  multiply_scalars(product, *emulation, pool);
}

template void multiply(const Product<float>&, const std::optional<Emulation>&, ThreadPool&);
template void multiply(const Product<double>&, const std::optional<Emulation>&, ThreadPool&);

}  // namespace halp::cpu
