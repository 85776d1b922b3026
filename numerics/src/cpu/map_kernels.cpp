// The loops here are plain C++ over the definitions in ops.hpp. Highway compiles them once for each
// instruction set, and the compiler vectorises them without changing a bit.
#include "cpu/map_kernels.hpp"

#include <bit>

#include "halp/emu/array.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/map_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

template <Op Which, class T>
HWY_NOINLINE void element_op(T* HWY_RESTRICT out, const T* HWY_RESTRICT a, const T* HWY_RESTRICT b,
                             const T* HWY_RESTRICT c, std::size_t size) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < size; ++i) out[i] = apply<Which>(a[i], b[i], c[i]);
}

template <class T>
HWY_INLINE void fill(T* out, std::size_t size, T value) {
  for (std::size_t i = 0; i < size; ++i) out[i] = value;
}

template <class T>
HWY_NOINLINE void draw(T* out, RandomStream random, std::size_t first, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) out[i] = uniform_of(random.bits(first + i));
}

template <Op Which, class T>
HWY_NOINLINE void row_op(T* HWY_RESTRICT out, const T* HWY_RESTRICT in, std::size_t size,
                         std::size_t columns) {
  std::size_t i = 0;
  // Each row is one chain of dependent operations, so several advance together.
  constexpr std::size_t together = 4;
  for (; Which != Op::row_argmax && i + together * columns <= size; i += together * columns) {
    std::array<T, together> results;
    for (std::size_t r = 0; r < together; ++r) results[r] = in[i + r * columns];
#pragma GCC unroll 4
    for (std::size_t j = 1; j < columns; ++j) {
      for (std::size_t r = 0; r < together; ++r) {
        const T x = in[i + r * columns + j];
        results[r] = Which == Op::row_sum ? results[r] + x : (x > results[r] ? x : results[r]);
      }
    }
    for (std::size_t r = 0; r < together; ++r) fill(out + i + r * columns, columns, results[r]);
  }
  for (; i < size; i += columns) fill(out + i, columns, apply_to_row<Which>(in + i, columns));
}

/// A slow operation on operands that are the same along each row, done once for the row.
template <Op Which, class T>
HWY_NOINLINE void once_a_row(T* HWY_RESTRICT out, const T* HWY_RESTRICT a, const T* HWY_RESTRICT b,
                             std::size_t size, std::size_t columns) {
  for (std::size_t i = 0; i < size; i += columns) {
    fill(out + i, columns, apply<Which>(a[i], b[i], T()));
  }
}

/// Fills a register with the elements from `first` on of an input.
template <class T, class Carrier>
HWY_NOINLINE void load(T* HWY_RESTRICT out, const Carrier* HWY_RESTRICT in, T factor, Spread spread,
                       std::size_t first, std::size_t size, std::size_t columns) {
  if (spread == Spread::full) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < size; ++i) out[i] = static_cast<T>(in[first + i]) * factor;
  } else if (spread == Spread::single) {
    fill(out, size, static_cast<T>(*in) * factor);
  } else if (spread == Spread::row) {
    for (std::size_t i = 0; i < size; i += columns) {
      for (std::size_t j = 0; j < columns; ++j) out[i + j] = static_cast<T>(in[j]) * factor;
    }
  } else {
    in += first / columns;
    for (std::size_t i = 0; i < size; i += columns) {
      fill(out + i, columns, static_cast<T>(*in++) * factor);
    }
  }
}

/// The greatest magnitude, `largest` included. Compared as integers, NaN is the greatest of all.
template <bool Copy, class T>
HWY_NOINLINE T measure(const T* HWY_RESTRICT in, std::size_t size, T largest,
                       T* HWY_RESTRICT copy = nullptr) {
  using Int = hwy::MakeSigned<T>;
  auto greatest = std::bit_cast<Int>(largest);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < size; ++i) {
    if constexpr (Copy) copy[i] = in[i];
    const Int magnitude = std::bit_cast<Int>(in[i]) & std::numeric_limits<Int>::max();
    greatest = magnitude > greatest ? magnitude : greatest;
  }
  return std::bit_cast<T>(greatest);
}

template <class T>
HWY_NOINLINE void accumulate(double* HWY_RESTRICT sums, const T* HWY_RESTRICT in, std::size_t size,
                             bool squares) {
  if (squares) {
    for (std::size_t i = 0; i < size; ++i) sums[i] += double{in[i]} * double{in[i]};
  } else {
    for (std::size_t i = 0; i < size; ++i) sums[i] += double{in[i]};
  }
}

template <class T>
HWY_INLINE void multiply_twice(const T* from, T* to, std::size_t size, T first, T second) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < size; ++i) to[i] = from[i] * first * second;
}

template <class T>
class Interpreter {
 public:
  Interpreter(const MapJob<T>& job, void* scratch)
      : job_(job),
        code_(job.call.program.instructions()),
        registers_(static_cast<T*>(scratch)),
        sums_(reinterpret_cast<double*>(registers_ + job.slots * job.stride())) {}

  void run(std::size_t band, bool prepare) {
    const Tiling& tiling = job_.tiling;
    const auto results = job_.call.program.results();
    for (std::size_t i = 0; i < code_.size(); ++i) {
      values_[i] = register_of(i);
      if (prepare && job_.steps[i].invariant) execute(i, 0, tiling.tile);
    }
    std::array<T, Program::max_results> largest{};
    for (std::size_t j = 0; j < results.size(); ++j) {
      if (results[j].reduction != Reduction::none) fill(sums(j), tiling.tile, 0.0);
    }

    const std::size_t end = std::min(tiling.size, (band + 1) * tiling.band);
    for (std::size_t first = band * tiling.band; first < end; first += tiling.tile) {
      const std::size_t size = std::min(tiling.tile, end - first);
      for (std::size_t i = 0; i < code_.size(); ++i) {
        if (!job_.steps[i].invariant) execute(i, first, size);
      }
      for (std::size_t j = 0; j < results.size(); ++j) {
        const T* value = values_[results[j].instruction];
        if (results[j].reduction == Reduction::none) {
          T* const to = job_.outputs[j].values + first;
          largest[j] = to == value ? measure<false>(value, size, largest[j])
                                   : measure<true>(value, size, largest[j], to);
        } else {
          accumulate(sums(j), value, size, results[j].reduction == Reduction::total_squares);
        }
      }
    }

    for (std::size_t j = 0; j < results.size(); ++j) {
      if (results[j].reduction == Reduction::none) {
        job_.outputs[j].bands[band] = largest[j];
        continue;
      }
      const std::size_t count = results[j].reduction == Reduction::columns ? tiling.columns : 1;
      fold_rows(sums(j), tiling.tile / tiling.columns, tiling.columns);
      if (count == 1) fold_rows(sums(j), tiling.columns, 1);
      std::copy_n(sums(j), count, job_.outputs[j].bands + band * count);
    }
  }

 private:
  T* register_of(std::size_t i) const { return registers_ + job_.steps[i].slot * job_.stride(); }
  double* sums(std::size_t result) const { return sums_ + result * job_.stride(); }

  void read_bytes(const Tensor& tensor, T factor, Spread spread, T* out, std::size_t first,
                  std::size_t size) {
    const std::size_t columns = job_.tiling.columns;
    const auto read = [&](std::size_t start, std::size_t count, float times, float* to) {
      decode(*byte_code(tensor), all_bytes(tensor), tensor.offset() + start, count, times, to);
    };
    if constexpr (sizeof(T) == 4) {
      if (spread == Spread::full) return read(first, size, factor, out);
    }
    auto* const floats = reinterpret_cast<float*>(sums(job_.call.outputs.size()));
    if (spread == Spread::full) {
      read(first, size, 1, floats);
    } else if (spread == Spread::column) {
      read(first / columns, size / columns, 1, floats);
    } else {
      read(0, tensor.size(), 1, floats);
    }
    load(out, floats, factor, spread, 0, size, columns);
  }

  void read_input(std::size_t i, T* out, std::size_t first, std::size_t size) {
    const auto& [elements, bytes, factor, spread] =
        job_.inputs[static_cast<std::size_t>(code_[i].immediate)];
    const std::size_t columns = job_.tiling.columns;
    if (job_.steps[i].in_place) {
      values_[i] = static_cast<const T*>(elements.first) + first;
    } else if (bytes != nullptr) {
      read_bytes(*bytes, factor, spread, out, first, size);
    } else if (elements.first == nullptr) {
      fill(out, size, factor);
    } else if (elements.wide) {
      const auto* in = static_cast<const double*>(elements.first);
      load(out, in, factor, spread, first, size, columns);
    } else {
      const auto* in = static_cast<const float*>(elements.first);
      load(out, in, factor, spread, first, size, columns);
    }
  }

  /// Runs instruction `i` on the elements from `first` on.
  void execute(std::size_t i, std::size_t first, std::size_t size) {
    const Program::Instruction& instruction = code_[i];
    const std::size_t columns = job_.tiling.columns;
    T* const out = job_.steps[i].output != nullptr ? job_.steps[i].output + first : register_of(i);
    values_[i] = out;
    // Operands beyond the arity name instruction 0, and are never read.
    const T* a = values_[instruction.operands[0]];
    const T* b = values_[instruction.operands[1]];
    const T* c = values_[instruction.operands[2]];
    if (job_.steps[i].per_row && columns >= 32) {
      if (instruction.op == Op::divide) return once_a_row<Op::divide>(out, a, b, size, columns);
      if (instruction.op == Op::sqrt) return once_a_row<Op::sqrt>(out, a, b, size, columns);
      if (instruction.op == Op::log) return once_a_row<Op::log>(out, a, b, size, columns);
    }
    switch (instruction.op) {
      case Op::input: return read_input(i, out, first, size);
      case Op::constant: return fill(out, size, static_cast<T>(instruction.immediate));
      case Op::column:
        for (std::size_t e = 0; e < size; ++e) {
          out[e] = e < columns ? static_cast<T>(e) : out[e - columns];
        }
        return;
      case Op::uniform: return draw(out, narrowing_stream(job_.call.site, i), first, size);
      case Op::row_sum: return row_op<Op::row_sum>(out, a, size, columns);
      case Op::row_max: return row_op<Op::row_max>(out, a, size, columns);
      case Op::row_argmax: return row_op<Op::row_argmax>(out, a, size, columns);
      case Op::narrow: {
        const Precision& precision = job_.call.narrowing;
        return halp::round(std::span(a, size), std::span(out, size),
                           narrowing_format(precision, sizeof(T) == 8), precision.rounding,
                           {narrowing_stream(job_.call.site, i), first});
      }
#define HALP_CASE(name, expression) \
  case Op::name: return element_op<Op::name>(out, a, b, c, size);
        HALP_ELEMENT_OPS(HALP_CASE)
#undef HALP_CASE
      default: return;  // Program lets no other instruction through.
    }
  }

  const MapJob<T>& job_;
  std::span<const Program::Instruction> code_;
  T* registers_;
  double* sums_;
  std::array<const T*, Program::max_instructions> values_;
};

}  // namespace

void run_floats(const MapJob<float>& job, std::size_t band, void* scratch, bool prepare) {
  Interpreter<float>(job, scratch).run(band, prepare);
}
void run_doubles(const MapJob<double>& job, std::size_t band, void* scratch, bool prepare) {
  Interpreter<double>(job, scratch).run(band, prepare);
}
void multiply_floats(const float* from, float* to, std::size_t size, float first, float second) {
  multiply_twice(from, to, size, first, second);
}
void multiply_doubles(const double* from, double* to, std::size_t size, double first,
                      double second) {
  multiply_twice(from, to, size, first, second);
}
float largest_float(const float* values, std::size_t size) {
  return measure<false>(values, size, 0.F);
}
double largest_double(const double* values, std::size_t size) {
  return measure<false>(values, size, 0.);
}
void convert_doubles(const double* from, float* to, std::size_t size) {
  for (std::size_t i = 0; i < size; ++i) to[i] = static_cast<float>(from[i]);
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);
HWY_EXPORT(largest_float);
HWY_EXPORT(largest_double);
HWY_EXPORT(convert_doubles);

void run_band(const MapJob<float>& job, std::size_t band, void* scratch, bool prepare) {
  HWY_DYNAMIC_DISPATCH(run_floats)(job, band, scratch, prepare);
}
void run_band(const MapJob<double>& job, std::size_t band, void* scratch, bool prepare) {
  HWY_DYNAMIC_DISPATCH(run_doubles)(job, band, scratch, prepare);
}
void multiply(const float* from, float* to, std::size_t size, float first, float second) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(from, to, size, first, second);
}
void multiply(const double* from, double* to, std::size_t size, double first, double second) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(from, to, size, first, second);
}
float largest_of(const float* values, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(largest_float)(values, size);
}
double largest_of(const double* values, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(largest_double)(values, size);
}
void convert(const double* from, float* to, std::size_t size) {
  HWY_DYNAMIC_DISPATCH(convert_doubles)(from, to, size);
}

}  // namespace halp::cpu
#endif
