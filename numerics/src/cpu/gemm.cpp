// A blocked GEMM in the manner of BLIS, with the roles of the caches swapped so that `a` seldom
// needs packing: a few rows of `a` stay in L1 while a packed block of `b` streams past from L2.
//
// Between blocks of k the sums rest in c and are picked up again, so each is one unbroken chain and
// no block size or thread count can change a bit.
#include "cpu/gemm.hpp"

#include <array>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The vectors across a full panel of b. Six rows of two fill 12 of 16 registers with sums, and six
/// of four 24 of 32.
constexpr std::size_t panel_vectors = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 2 : 4;
constexpr std::size_t max_vectors = std::max<std::size_t>(panel_vectors, 3);

/// The most rows that leave registers for b and a. Eight sums hide the latency of two FMA units.
constexpr std::size_t max_rows(std::size_t vectors) {
  if (vectors == 1) return 8;
  return vectors <= panel_vectors ? 6 : 4;
}

/// Rows of a that are readied together, so that each panel of b is used again while it is in L1.
constexpr std::size_t group_rows = 24;
/// A block's length along k. A group of a and a panel of b then take about one L1 cache.
constexpr std::size_t block_depth = 256;
/// Rows whose sums stay in the last-level cache from one block of k to the next. Packing b again
/// for each such run of rows costs about 1%.
constexpr std::size_t block_rows = 64 * group_rows;
/// A packed block of b: half of a small L2 cache.
constexpr std::size_t block_bytes = std::size_t{256} << 10;

template <class T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
template <class T>
constexpr std::size_t lanes = hn::MaxLanes(Tag<T>());

/// a·b + c with one rounding, which Highway's MulAdd gives only where the hardware does.
template <class T>
HWY_INLINE hn::Vec<Tag<T>> fused(hn::Vec<Tag<T>> a, hn::Vec<Tag<T>> b, hn::Vec<Tag<T>> c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  std::array<std::array<T, lanes<T>>, 3> x;
  hn::StoreU(a, Tag<T>(), x[0].data());
  hn::StoreU(b, Tag<T>(), x[1].data());
  hn::StoreU(c, Tag<T>(), x[2].data());
  for (std::size_t i = 0; i < lanes<T>; ++i) x[2][i] = std::fma(x[0][i], x[1][i], x[2][i]);
  return hn::LoadU(Tag<T>(), x[2].data());
#endif
}

/// The operands of the hot kernel. For each of its rows i and its columns j, and for p from 0 to
/// depth - 1 in turn, it does c[i][j] += a[i][a_steps[p]] · b[p·b_stride + j].
template <class T>
struct Tile {
  const T* const* a;
  const std::size_t* a_steps;
  const T* b;
  std::size_t b_stride;
  T* const* c;
  std::size_t depth;
  bool from_zero;  // Whether the sums start here, rather than from what c holds.
};

template <class T, std::size_t Rows, std::size_t Vectors>
HWY_NOINLINE void kernel(const Tile<T>& tile) {
  const Tag<T> d;
  // Plain arrays, fully unrolled, are what the compiler keeps in registers.
  hn::Vec<Tag<T>> sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays)
  const T* a[Rows];                     // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Rows; ++i) {
    a[i] = tile.a[i];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) {
      sums[i][v] = tile.from_zero ? hn::Zero(d) : hn::LoadU(d, tile.c[i] + v * lanes<T>);
    }
  }
  const T* b = tile.b;
  const std::size_t b_stride = tile.b_stride;
  const std::size_t* const end = tile.a_steps + tile.depth;
#pragma GCC unroll 2
  for (const std::size_t* step = tile.a_steps; step != end; ++step, b += b_stride) {
    hn::Vec<Tag<T>> row[Vectors];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) row[v] = hn::LoadU(d, b + v * lanes<T>);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
      const auto x = hn::Set(d, a[i][*step]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < Vectors; ++v) sums[i][v] = fused<T>(x, row[v], sums[i][v]);
    }
  }
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Rows; ++i) {
    T* const c = tile.c[i];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) hn::StoreU(sums[i][v], d, c + v * lanes<T>);
  }
}

/// The kernel for a tile of this shape.
template <class T, std::size_t... I>
auto kernel_for(std::size_t rows, std::size_t vectors, std::index_sequence<I...> /*shapes*/) {
  static constexpr std::array<void (*)(const Tile<T>&), sizeof...(I)> kernels{
      &kernel<T, std::min(I % 8 + 1, max_rows(I / 8 + 1)), I / 8 + 1>...};
  return kernels[(vectors - 1) * 8 + rows - 1];
}

/// The columns of a panel: a skinny b is one panel of as few vectors as hold it.
template <class T>
std::size_t panel_width(std::size_t n) {
  const std::size_t vectors = ceil_div(n, lanes<T>);
  return (vectors <= max_vectors ? vectors : panel_vectors) * lanes<T>;
}

/// Copies rows that each lie in one piece.
template <class T, class Source>
HWY_INLINE void copy_rows(const Source* in, const std::size_t* starts, std::size_t height,
                          std::size_t width, T* HWY_RESTRICT out, std::size_t stride) {
  if constexpr (std::is_same_v<T, Source>) {
    // The last vector of a row overlaps the one before, instead of leaving a tail.
    const auto by_vectors = [&](auto d) HWY_ATTR {
      const std::size_t last = width - hn::Lanes(d);
      for (std::size_t i = 0; i < height; ++i, out += stride) {
        const T* row = in + starts[i];
        for (std::size_t j = 0; j < last; j += hn::Lanes(d)) {
          hn::StoreU(hn::LoadU(d, row + j), d, out + j);
        }
        hn::StoreU(hn::LoadU(d, row + last), d, out + last);
      }
    };
    if (width >= lanes<T>) return by_vectors(Tag<T>());
    if (width * sizeof(T) >= 16) return by_vectors(hn::CappedTag<T, 16 / sizeof(T)>());
  } else if constexpr (sizeof(T) > sizeof(Source)) {
    if (width >= lanes<T>) {
      const Tag<T> d;
      const hn::Rebind<Source, Tag<T>> narrow;
      const std::size_t last = width - lanes<T>;
      for (std::size_t i = 0; i < height; ++i, out += stride) {
        const Source* row = in + starts[i];
        for (std::size_t j = 0; j < last; j += lanes<T>) {
          hn::StoreU(hn::PromoteTo(d, hn::LoadU(narrow, row + j)), d, out + j);
        }
        hn::StoreU(hn::PromoteTo(d, hn::LoadU(narrow, row + last)), d, out + last);
      }
      return;
    }
  }
  for (std::size_t j = 0; j < width; ++j) {
    for (std::size_t i = 0; i < height; ++i)
      out[i * stride + j] = static_cast<T>(in[starts[i] + j]);
  }
}

/// std::copy_n would call memmove, which costs more than these few elements do.
template <class T>
HWY_INLINE void copy_short(const T* from, std::size_t size, T* to) {
  const std::size_t start = 0;
  copy_rows(from, &start, 1, size, to, 0);
}

/// Copies columns that each lie in one piece.
template <class T, class Source>
HWY_INLINE void copy_columns(const Source* in, const std::size_t* starts, std::size_t height,
                             std::size_t width, T* HWY_RESTRICT out, std::size_t stride) {
  std::size_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, Source>) {
    // Square blocks of 16 bytes a side are transposed in registers.
    constexpr std::size_t side = 16 / sizeof(T);
    const hn::Full128<T> d;
    for (; height >= side && j + side <= width; j += side) {
      for (std::size_t next = 0; next < height; next += side) {
        const std::size_t i = std::min(next, height - side);
        const auto column = [&](std::size_t c)
                                HWY_ATTR { return hn::LoadU(d, in + starts[j + c] + i); };
        const auto store = [&](std::size_t r, auto a, auto b) HWY_ATTR {
          hn::StoreU(hn::InterleaveLower(d, a, b), d, out + (i + r) * stride + j);
          hn::StoreU(hn::InterleaveUpper(d, a, b), d, out + (i + r + 1) * stride + j);
        };
        if constexpr (side == 2) {
          store(0, column(0), column(1));
        } else {
          const auto c0 = column(0), c1 = column(1), c2 = column(2), c3 = column(3);
          store(0, hn::InterleaveLower(d, c0, c2), hn::InterleaveLower(d, c1, c3));
          store(2, hn::InterleaveUpper(d, c0, c2), hn::InterleaveUpper(d, c1, c3));
        }
      }
    }
  }
#endif
  for (; j < width; ++j) {
    const Source* column = in + starts[j];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < height; ++i) out[i * stride + j] = static_cast<T>(column[i]);
  }
}

/// Copies part of a matrix to `out`, converted, with `stride` elements from one row to the next.
/// The part is at most `block_depth` long each way.
template <class T, class Source>
HWY_NOINLINE void pack_from(const Source* in, const Matrix& matrix, Span rows, Span columns, T* out,
                            std::size_t stride) {
  const bool by_rows = matrix.columns.stride == 1;
  const auto [along, extent] =
      by_rows ? std::pair(matrix.columns, columns) : std::pair(matrix.rows, rows);
  const auto [across, count] =
      by_rows ? std::pair(matrix.rows, rows) : std::pair(matrix.columns, columns);
  std::array<std::size_t, block_depth> starts;
  for (std::size_t i = 0; i < count.size(); ++i) starts[i] = across[count.begin + i];
  for (std::size_t begin = extent.begin; begin < extent.end;) {
    const std::size_t end = along.run_end(begin, extent.end);
    const std::size_t done = begin - extent.begin;
    if (by_rows) {
      copy_rows(in + along[begin], starts.data(), count.size(), end - begin, out + done, stride);
    } else {
      copy_columns(in + along[begin], starts.data(), end - begin, count.size(), out + done * stride,
                   stride);
    }
    begin = end;
  }
}

template <class T>
void pack(const Matrix& matrix, Span rows, Span columns, T* out, std::size_t stride) {
  if (matrix.elements.wide) {
    pack_from(static_cast<const double*>(matrix.elements.first), matrix, rows, columns, out,
              stride);
  } else {
    pack_from(static_cast<const float*>(matrix.elements.first), matrix, rows, columns, out, stride);
  }
}

/// One thread's part of a product.
template <class T>
class Worker {
  static constexpr std::size_t block_size = block_bytes / sizeof(T);
  /// A row of packed a. The padding keeps the rows out of each other's cache sets.
  static constexpr std::size_t a_stride = block_depth + 64 / sizeof(T);

 public:
  static constexpr std::size_t scratch_bytes = block_bytes + group_rows * a_stride * sizeof(T);

  Worker(const Product<T>& product, void* scratch)
      : product_(product),
        width_(panel_width<T>(product.n)),
        packed_b_(static_cast<T*>(scratch)),
        packed_a_(packed_b_ + block_size) {}

  void run(Span rows, Span columns) {
    const std::size_t depths = ceil_div(product_.k, block_depth);
    const std::size_t block_width = block_size / ceil_div(product_.k, depths) / width_ * width_;
    for (std::size_t i = rows.begin; i < rows.end; i += block_rows) {
      for (std::size_t j = columns.begin; j < columns.end; j += block_width) {
        for (std::size_t p = 0; p < depths; ++p) {
          block({i, std::min(i + block_rows, rows.end)},
                {j, std::min(j + block_width, columns.end)}, Span{0, product_.k}.part(p, depths));
        }
      }
    }
  }

 private:
  static bool is_native(const Matrix& matrix) { return matrix.elements.wide == (sizeof(T) == 8); }

  void block(Span rows, Span columns, Span depth) {
    const Matrix& a = product_.a;
    const Matrix& b = product_.b;
    // Packing pays only for what is used many times, or cannot be used as it lies.
    const bool along_k = a.columns.stride == 1;
    const bool pack_a = !is_native(a) || (!along_k && columns.size() > 2 * width_);
    // A copy of a keeps the direction in which a lies.
    const std::size_t row_step = along_k ? a_stride : 1;
    const std::size_t depth_step = along_k ? 1 : group_rows;
    for (std::size_t p = 0; p < depth.size(); ++p) {
      a_steps_[p] = pack_a ? p * depth_step : a.columns[depth.begin + p];
    }
    const bool b_in_place = is_native(b) && b.columns.stride == 1 && b.columns.table == nullptr &&
                            b.rows.table == nullptr && rows.size() <= group_rows;

    for (std::size_t first = rows.begin; first < rows.end; first += group_rows) {
      const Span group{first, std::min(first + group_rows, rows.end)};
      if (pack_a && along_k) pack(a, group, depth, packed_a_, a_stride);
      if (pack_a && !along_k) {
        pack({a.elements, a.columns, a.rows}, depth, group, packed_a_, group_rows);
      }
      for (std::size_t i = 0; i < group.size(); ++i) {
        a_rows_[i] = pack_a ? packed_a_ + i * row_step
                            : static_cast<const T*>(a.elements.first) + a.rows[first + i];
      }
      for (std::size_t j = columns.begin; j < columns.end; j += width_) {
        const Span panel{j, std::min(j + width_, columns.end)};
        if (b_in_place && panel.size() % lanes<T> == 0) {
          const T* start = static_cast<const T*>(b.elements.first) + b.rows[depth.begin] + j;
          tiles(group, panel, depth, start, b.rows.stride);
          continue;
        }
        // A panel is packed just before its first use. If that is also its last, all share a place.
        T* packed =
            packed_b_ + (rows.size() <= group_rows ? 0 : (j - columns.begin) * depth.size());
        if (first == rows.begin) {
          if (panel.size() % lanes<T> != 0) std::fill_n(packed, width_ * depth.size(), T{0});
          pack(b, depth, panel, packed, width_);
        }
        tiles(group, panel, depth, packed, width_);
      }
    }
  }

  /// Multiplies a group of rows by one panel.
  void tiles(Span group, Span panel, Span depth, const T* b, std::size_t b_stride) {
    const std::size_t vectors = ceil_div(panel.size(), lanes<T>);
    // The kernel stores whole vectors, so a ragged edge goes through a copy.
    const bool ragged = panel.size() % lanes<T> != 0;
    const auto c_row = [&](std::size_t i) {
      return product_.c + product_.c_rows[group.begin + i] + panel.begin;
    };
    for (std::size_t i = 0; i < group.size(); ++i) {
      c_rows_[i] = ragged ? edge_[i].data() : c_row(i);
      if (ragged && depth.begin > 0) copy_short(c_row(i), panel.size(), c_rows_[i]);
    }
    const std::size_t count = ceil_div(group.size(), max_rows(vectors));
    for (std::size_t t = 0; t < count; ++t) {
      const Span rows = Span{0, group.size()}.part(t, count);
      kernel_for<T>(rows.size(), vectors, std::make_index_sequence<8 * max_vectors>())(
          {&a_rows_[rows.begin], a_steps_.data(), b, b_stride, &c_rows_[rows.begin], depth.size(),
           depth.begin == 0});
    }
    if (!ragged) return;
    for (std::size_t i = 0; i < group.size(); ++i) copy_short(c_rows_[i], panel.size(), c_row(i));
  }

  const Product<T>& product_;
  std::size_t width_;
  T* packed_b_;
  T* packed_a_;
  std::array<std::size_t, block_depth> a_steps_;
  std::array<const T*, group_rows> a_rows_;
  std::array<T*, group_rows> c_rows_;
  std::array<std::array<T, max_vectors * lanes<T>>, group_rows> edge_{};
};

/// Threads share out the products of a batch, each of which is small.
template <class T>
void multiply_each(const Product<T>& batch, std::size_t threads, ThreadPool& pool) {
  const auto skip = [](Matrix matrix, std::size_t elements) {
    const std::size_t bytes = elements * (matrix.elements.wide ? sizeof(double) : sizeof(float));
    matrix.elements.first = static_cast<const std::byte*>(matrix.elements.first) + bytes;
    return matrix;
  };
  pool.split(batch.count, threads, Worker<T>::scratch_bytes,
             [&](std::size_t begin, std::size_t end, void* scratch) HWY_ATTR {
               Product<T> one = batch;
               Worker<T> worker(one, scratch);
               for (std::size_t i = begin; i < end; ++i) {
                 one.a = skip(batch.a, i * batch.m * batch.k);
                 one.b = skip(batch.b, i * batch.k * batch.n);
                 one.c = batch.c + i * batch.m * batch.n;
                 worker.run({0, batch.m}, {0, batch.n});
               }
             });
}

template <class T>
void multiply_on(const Product<T>& product, ThreadPool& pool) {
  const std::size_t width = panel_width<T>(product.n);
  const std::size_t panels = ceil_div(product.n, width);
  const std::size_t threads =
      pool.worthwhile(product.count * product.m * product.k * ceil_div(product.n, lanes<T>) / 2);
  if (product.count > 1) return multiply_each(product, threads, pool);
  // Each thread packs its own b, so the longer side is the one to split.
  const bool by_rows = product.m > product.n || panels < threads;
  pool.split(by_rows ? product.m : panels, threads, Worker<T>::scratch_bytes,
             [&](std::size_t begin, std::size_t end, void* scratch) HWY_ATTR {
               Worker<T>(product, scratch)
                   .run(by_rows ? Span{begin, end} : Span{0, product.m},
                        by_rows ? Span{0, product.n}
                                : Span{begin * width, std::min(end * width, product.n)});
             });
}

}  // namespace

void multiply_floats(const Product<float>& product, ThreadPool& pool) {
  multiply_on(product, pool);
}
void multiply_doubles(const Product<double>& product, ThreadPool& pool) {
  multiply_on(product, pool);
}
void pack_floats(const Matrix& matrix, Span rows, Span columns, float* out, std::size_t stride) {
  pack(matrix, rows, columns, out, stride);
}
void pack_doubles(const Matrix& matrix, Span rows, Span columns, double* out, std::size_t stride) {
  pack(matrix, rows, columns, out, stride);
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);
HWY_EXPORT(pack_floats);
HWY_EXPORT(pack_doubles);

void multiply(const Product<float>& product, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(product, pool);
}
void multiply(const Product<double>& product, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(product, pool);
}
void copy_part(const Matrix& matrix, Span rows, Span columns, float* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_floats)(matrix, rows, columns, out, stride);
}
void copy_part(const Matrix& matrix, Span rows, Span columns, double* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_doubles)(matrix, rows, columns, out, stride);
}

}  // namespace halp::cpu
#endif
