#include "clipper.hpp"

#include "loss_scaler.hpp"

namespace halp {

// Unless the run is wide, the factor is in fp32, which spares the update `double` registers.
Clipper::Clipper(const Objective& objective) : objective_(objective) {
  if (!objective.options().clip_grad_norm) return;
  Engine& engine = objective.engine();
  parts_ = engine.empty({objective.tensors().trained()}, {formats::fp64}, Contents::indices);
  squares_ = make_number(engine, 0);
  factor_ = make_number(engine, 1, objective.policy().native_accumulation().format);
}

// The 1e-6 is that of PyTorch's clip_grad_norm_.
void Clipper::find_factor(double alpha) {
  static const Program sum = Program::trace([](auto part) { return total(part); });
  static const Program factor = Program::trace([](auto squares, auto unit, auto limit) {
    return min(limit / (sqrt(squares) / unit + 1e-6), 1);
  });
  Engine& engine = objective_.engine();
  engine.map(sum, {parts_}, {squares_}, {"the", "gradient's norm"});
  engine.map(factor, {squares_, alpha, objective_.options().clip_grad_norm.value()}, {factor_},
             {"the", "clipping factor"});
}

}  // namespace halp
