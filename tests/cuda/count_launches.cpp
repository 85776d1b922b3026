// The benchmark of what a training step asks of a GPU. It prints the table of docs/gpu.md.
#include <fmt/format.h>

#include "cuda/stand_in/machine.hpp"
#include "halp/experiments/selftest.hpp"

int main() {
  using namespace halp;
  stand_in::settings() = {.processors = 132, .memory = 80 << 10, .idle = true};  // An H100's.
  fmt::print("| A step of | Launches | Of those, cuBLAS's | Of those, unaligned | MB moved |\n");
  fmt::print("|---|---|---|---|---|\n");
  for (const std::string_view model : step_models) {
    for (const std::string_view solver : {"lp-sgd", "halp"}) {
      Engine engine(make_cuda_backend());
      stand_in::Record before;
      stand_in::Record after;
      const std::size_t steps = take_steps(
          engine, model, solver, false, [&] { before = std::exchange(after, stand_in::record()); });
      const auto each = [&](std::size_t stand_in::Record::*count) {
        return static_cast<double>(after.*count - before.*count) / static_cast<double>(steps);
      };
      fmt::print("| `{}` under `{}` | {:.0f} | {:.0f} | {:.0f} | {:.1f} |\n", model, solver,
                 each(&stand_in::Record::launches), each(&stand_in::Record::gemms),
                 each(&stand_in::Record::unaligned_gemms),
                 each(&stand_in::Record::bytes_moved) / 1e6);
    }
  }
}
