// An ArrayDevice that launches on the caller's stream, and works in the caller's memory alone.
#include "halp/numerics/array_device.hpp"

#include <algorithm>

#include "cuda/array_kernels.hpp"
#include "cuda/gpu.hpp"
#include "halp/emu/quantize_array.hpp"

namespace halp {
namespace cuda {
namespace {

/// One thread adds the blocks' tallies, so there are few of them.
constexpr Index most_tallies = 1024;

/// The same arrays, each as one tile.
TileLayout whole_arrays(const TileLayout& layout) {
  return {layout.arrays, 1, 1, layout.array_size(), 1, layout.array_size()};
}

std::size_t parts_of(const TileLayout& layout) {
  constexpr std::size_t most = TileMaxima::most_elements;
  return (layout.tile_rows * layout.tile_columns + most - 1) / most;
}

/// The doubles that a search leaves on all its levels. Each has at most half of those before it.
std::size_t maxima_count(const TileLayout& layout) {
  return layout.tiles() * (2 * parts_of(layout) - 1);
}

/// Hands out the parts of the caller's scratch memory.
class Workroom {
 public:
  explicit Workroom(void* memory) : next_(static_cast<std::byte*>(memory)) {}

  template <class T>
  T* take(std::size_t count) {
    static_assert(sizeof(T) % sizeof(double) == 0);
    return reinterpret_cast<T*>(std::exchange(next_, next_ + count * sizeof(T)));
  }

 private:
  std::byte* next_;
};

View view_of(const void* values, bool wide) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a search only reads it.
  return {const_cast<void*>(values), nullptr, wide ? Carrier::f64 : Carrier::f32};
}

class CudaArrays final : public ArrayDevice {
 public:
  CudaArrays(int device, void* stream)
      : device_(device), stream_(static_cast<cudaStream_t>(stream)) {}

  std::size_t scratch_bytes(const TileLayout& layout) const override {
    if (layout.size() == 0) return 0;
    return (maxima_count(layout) + maxima_count(whole_arrays(layout))) * sizeof(double) +
           layout.tiles() * sizeof(SharedScale) + most_tallies * sizeof(QuantizeTally);
  }

  void quantize(const QuantizeCall& call, void* scratch) override {
    require_valid(call);
    const Index size = to_index(call.layout.size());
    if (size == 0) return;
    Workroom room(scratch);
    QuantizeTiles kernel{call, call.quantizer.scaled() ? choose_scales(call, room) : nullptr,
                         room.take<QuantizeTally>(most_tallies)};
    Grid grid = gpu_.grid_for(size);
    if (call.tally == nullptr) return run(kernel, grid);
    grid.blocks = std::min(grid.blocks, most_tallies);
    grid.shared_bytes = grid.threads * sizeof(QuantizeTally);
    run(kernel, grid);
    run(AddTallies{kernel.tallies, grid.blocks, call.tally}, {1, 32});
  }

  void find_amax(const void* values, bool wide, std::size_t size, double* amax,
                 void* scratch) override {
    if (to_index(size) == 0) {
      check(cudaSetDevice(device_), "open the GPU");
      return check(cudaMemsetAsync(amax, 0, sizeof *amax, stream_), "clear memory");
    }
    Workroom room(scratch);
    find_maxima(view_of(values, wide), {1, 1, 1, size, 1, size}, Skip::nan, room, amax);
  }

  void transform(const TransformCall& call) override {
    require_valid(call);
    const Index size = to_index(call.layout.size());
    if (size > 0) run(Transform{call}, gpu_.grid_for(size));
  }

  void multiply(const StackProduct& product, std::size_t first, std::size_t count) override {
    require_valid(product);
    const Index size = to_index(count * product.m * product.n);
    if (size == 0) return;
    run(MultiplyStacks{product, to_index(first), to_index(count)}, gpu_.grid_for(size));
  }

 private:
  template <class Kernel>
  void run(const Kernel& kernel, const Grid& grid) {
    check(cudaSetDevice(device_), "open the GPU");
    check(launch(kernel, grid, stream_), "launch a kernel");
  }

  /// Each tile's greatest magnitude. It is left in `to`, or else in the room.
  const double* find_maxima(View from, TileLayout layout, Skip skip, Workroom& room,
                            double* to = nullptr) {
    for (const std::size_t tiles = layout.tiles();;) {
      const std::size_t parts = parts_of(layout);
      double* const level = parts == 1 && to != nullptr ? to : room.take<double>(tiles * parts);
      run(TileMaxima{from, layout, skip, to_index(parts), level},
          gpu_.grid_for(to_index(tiles * parts)));
      if (parts == 1) return level;
      from = view_of(level, true);
      layout = {1, 1, tiles, parts, 1, parts};
    }
  }

  const SharedScale* choose_scales(const QuantizeCall& call, Workroom& room) {
    const View in = view_of(call.in, call.wide);
    const std::size_t tiles = call.layout.tiles();
    ChooseScales kernel{call, call.given, nullptr, room.take<SharedScale>(tiles)};
    if (call.measures()) kernel.measures = find_maxima(in, call.layout, Skip::nothing, room);
    if (call.needs_factor()) {
      kernel.largest = find_maxima(in, whole_arrays(call.layout), Skip::nonfinite, room);
    }
    run(kernel, gpu_.grid_for(to_index(tiles)));
    return kernel.scales;
  }

  Gpu gpu_;
  int device_;
  cudaStream_t stream_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<ArrayDevice> make_cuda_array_device(int device, void* stream) {
  return std::make_unique<cuda::CudaArrays>(device, stream);
}

}  // namespace halp
