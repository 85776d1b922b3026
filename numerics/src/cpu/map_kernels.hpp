// The SIMD interpreter of element-wise programs.
//
// It runs each instruction over a whole tile before the next, so that choosing the instruction
// costs little and the registers, a tile each, stay in the L1 cache.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/memory.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp::cpu {

/// A MapCall with everything decided that does not depend on the band. `T` is the register type.
template <class T>
struct MapJob {
  struct Input {
    Elements elements;    // Null for a number,
    const Tensor* bytes;  // and for a tensor that is held in bytes, which is then here.
    T factor;             // The scale, or the number.
    Spread spread;
  };

  /// How one instruction runs.
  struct Step {
    std::uint16_t slot;  // Its register.
    bool invariant;      // Whether it is the same for all tiles, and so runs once.
    bool in_place;       // Whether it is an input that is read where it lies.
    bool per_row;        // Whether it is the same along each row.
    T* output;  // If not null, the result that it writes straight into, in place of a register.
  };

  /// Where one result goes, before it is scaled and rounded.
  struct Output {
    T* values;      // Each element, if the result is not reduced,
    double* bands;  // and for each band its greatest magnitude, or else its sums.
  };

  explicit MapJob(const MapCall& map_call) : call(map_call), tiling(map_call) {}

  const MapCall& call;
  Tiling tiling;
  std::size_t slots = 0;
  std::array<Input, Program::max_inputs> inputs;
  std::array<Step, Program::max_instructions> steps;
  std::array<Output, Program::max_results> outputs;

  /// The elements from one register to the next: whole cache lines.
  std::size_t stride() const { return (tiling.tile + 15) / 16 * 16; }
  /// A thread's registers, a tile of sums for each result, and one of floats to decode bytes into.
  std::size_t scratch_bytes() const {
    return stride() * (slots * sizeof(T) + call.outputs.size() * sizeof(double) + sizeof(float));
  }
};

/// Runs one band. `prepare` must be set for the first band that uses this scratch memory.
void run_band(const MapJob<float>& job, std::size_t band, void* scratch, bool prepare);
void run_band(const MapJob<double>& job, std::size_t band, void* scratch, bool prepare);

/// to[i] = from[i]·first·second, in that order. The arrays are either the same or apart.
void multiply(const float* from, float* to, std::size_t size, float first, float second);
void multiply(const double* from, double* to, std::size_t size, double first, double second);

/// The greatest magnitude, or NaN if there is one.
float largest_of(const float* values, std::size_t size);
double largest_of(const double* values, std::size_t size);

/// to[i] = from[i].
void convert(const double* from, float* to, std::size_t size);

}  // namespace halp::cpu
