// A blocked GEMM in the manner of BLIS, with the roles of the caches swapped so that `a` seldom
// needs packing: a few rows of `a` stay in L1 while a packed block of `b` streams past from L2.
//
// Between blocks of k the sums rest in c and are picked up again, so each is one unbroken chain and
// no block size or thread count can change a bit.
#include "cpu/gemm.hpp"

#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "cpu/gemm_kernels-inl.hpp"
#include "cpu/gemm_pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

/// Rows of a that are readied together, so that each panel of b is used again while it is in L1.
constexpr std::size_t group_rows = 24;
/// Rows whose sums stay in the last-level cache from one block of k to the next. Packing b again
/// for each such run of rows costs about 1%.
constexpr std::size_t block_rows = 64 * group_rows;
/// A packed block of b: half of a small L2 cache.
constexpr std::size_t block_bytes = std::size_t{256} << 10;
/// The most columns in such a block.
constexpr std::size_t block_columns = 1536;

/// The columns of a panel: a skinny b is one panel of as few vectors as hold it.
template <class T>
std::size_t panel_width(std::size_t n) {
  const std::size_t vectors = ceil_div(n, lanes<T>);
  return (vectors <= max_vectors ? vectors : panel_vectors) * lanes<T>;
}

/// One thread's part of a product.
template <class T>
class Worker {
  static constexpr std::size_t block_size = block_bytes / sizeof(T);
  /// A row of packed a. The padding keeps the rows out of each other's cache sets.
  static constexpr std::size_t a_stride = block_depth + 64 / sizeof(T);
  /// The rows past a group that a kernel may read.
  static constexpr std::size_t spare_rows = 7;

 public:
  static constexpr std::size_t scratch_bytes = block_bytes + group_rows * a_stride * sizeof(T);

  Worker(const Product<T>& product, void* scratch)
      : product_(product),
        quads_(product.quads),
        width_(panel_width<T>(product.n)),
        packed_b_(static_cast<T*>(scratch)),
        packed_a_(packed_b_ + block_size) {
    if (quads_ != nullptr) {
      std::fill_n(starts_.begin(), std::min(block_columns, product.n + width_), T{0});
    }
  }

  void run(Span rows, Span columns) {
    const std::size_t deepest = std::min(block_depth, quads_ ? quads_->run : block_depth);
    const std::size_t depths = ceil_div(product_.k, deepest);
    const std::size_t block_width =
        std::min(block_size / ceil_div(product_.k, depths), block_columns) / width_ * width_;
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
  /// A few columns of b, as a kernel reads them.
  struct Panel {
    const T* elements;
    std::size_t stride;
    T* starts;    // See Tile.
    bool is_new;  // Whether they are yet to be found.
  };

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
        out_rows_[i] = product_.c + product_.c_rows[first + i];
      }
      std::fill_n(&a_rows_[group.size()], spare_rows, a_rows_[0]);
      for (std::size_t j = columns.begin; j < columns.end; j += width_) {
        const Span panel{j, std::min(j + width_, columns.end)};
        const bool is_new = first == rows.begin;
        T* const starts = &starts_[j - columns.begin];
        if (b_in_place && panel.size() % lanes<T> == 0) {
          const T* start = static_cast<const T*>(b.elements.first) + b.rows[depth.begin] + j;
          tiles(group, panel, depth, {start, b.rows.stride, starts, is_new});
          continue;
        }
        // A panel is packed just before its first use. If that is also its last, all share a place.
        T* packed =
            packed_b_ + (rows.size() <= group_rows ? 0 : (j - columns.begin) * depth.size());
        if (is_new) {
          if (panel.size() % lanes<T> != 0 && !is_ten<T>(panel.size())) {
            std::fill_n(packed, width_ * depth.size(), T{0});
          }
          pack(b, depth, panel, packed, width_);
        }
        tiles(group, panel, depth, {packed, width_, starts, is_new});
      }
    }
  }

  /// Multiplies a group of rows by one panel.
  void tiles(Span group, Span panel, Span depth, const Panel& b) {
    // The kernel stores whole vectors, so a ragged edge goes through a copy.
    const bool ragged = panel.size() % lanes<T> != 0;
    const std::size_t column = panel.begin;
    if (ragged) {
      for (std::size_t i = 0; i < group_rows; ++i) c_rows_[i] = edge_[i].data();
      for (std::size_t i = 0; depth.begin > 0 && i < group.size(); ++i) {
        copy_short(out_rows_[i] + column, panel.size(), c_rows_[i]);
      }
    } else {
      for (std::size_t i = 0; i < group.size(); ++i) c_rows_[i] = out_rows_[i] + column;
    }
    const Tile<T> tile{
        a_rows_.data(), a_steps_.data(), b.elements,       b.stride, c_rows_.data(),
        group.size(),   depth.size(),    depth.begin == 0, b.starts, quads_ ? quads_->unit : T{1}};
    if (quads_ == nullptr) {
      run_tile<Chain>(tile, panel.size());
    } else if constexpr (sizeof(T) == 4) {
      with_method(*quads_, [&]<class Method>(Method /*method*/) HWY_ATTR {
        if (b.is_new && quads_->offset != 0) {
          find_starts<Method>(tile, panel.size(), quads_->zeros(), b.starts);
        }
        run_tile<Method>(tile, panel.size());
      });
    }
    if (!ragged) return;
    for (std::size_t i = 0; i < group.size(); ++i) {
      copy_short(c_rows_[i], panel.size(), out_rows_[i] + column);
    }
  }

  const Product<T>& product_;
  const Quads* quads_;
  std::size_t width_;
  T* packed_b_;
  T* packed_a_;
  std::array<std::size_t, block_depth> a_steps_;
  std::array<const T*, group_rows + spare_rows> a_rows_;
  std::array<T*, group_rows + spare_rows> c_rows_{};
  std::array<T*, group_rows> out_rows_;  // Whole rows of c, where `c_rows_` are a panel's.
  std::array<T, block_columns> starts_;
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
  const std::size_t count = by_rows ? product.m : panels;
  const std::size_t parts = std::min(count, threads);
  const auto work = [&](std::size_t part, std::size_t /*next*/, void* scratch) HWY_ATTR {
    Product<T> own = product;
    own.a.elements = product.a.elements.for_part(part);
    own.b.elements = product.b.elements.for_part(part);
    const Span span = Span{0, count}.part(part, parts);
    Worker<T>(own, scratch)
        .run(by_rows ? span : Span{0, product.m},
             by_rows ? Span{0, product.n}
                     : Span{span.begin * width, std::min(span.end * width, product.n)});
  };
  pool.split(parts, parts, Worker<T>::scratch_bytes, work);
}

}  // namespace

void multiply_floats(const Product<float>& product, ThreadPool& pool) {
  multiply_on(product, pool);
}
void multiply_doubles(const Product<double>& product, ThreadPool& pool) {
  multiply_on(product, pool);
}
std::optional<Quads> plan_method(Range a, Range b) { return choose_method(a, b); }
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
HWY_EXPORT(plan_method);
HWY_EXPORT(pack_floats);
HWY_EXPORT(pack_doubles);

void multiply(const Product<float>& product, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(product, pool);
}
void multiply(const Product<double>& product, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(product, pool);
}
std::optional<Quads> plan_quads(Range a, Range b) {
  return HWY_DYNAMIC_DISPATCH(plan_method)(a, b);
}
void copy_part(const Matrix& matrix, Span rows, Span columns, float* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_floats)(matrix, rows, columns, out, stride);
}
void copy_part(const Matrix& matrix, Span rows, Span columns, double* out, std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_doubles)(matrix, rows, columns, out, stride);
}

}  // namespace halp::cpu
#endif
