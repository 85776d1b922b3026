#include "loss_scaler.hpp"

namespace halp {

Tensor make_number(Engine& engine, double value, const Format& format) {
  return engine.from_values({&value, 1}, {}, {format}, Contents::indices);
}

// What the update reads is in fp32, which spares it `double` registers.
LossScaler::LossScaler(const Objective& objective) : objective_(objective) {
  const std::optional<LossScaling>& scaling = objective.options().loss_scaling;
  if (!scaling) return;
  Engine& engine = objective.engine();
  scale_ = make_number(engine, scaling->scale, formats::fp32);
  if (!scaling->dynamic) return;
  overflows_ = make_number(engine, 0, formats::fp32);
  part_ = make_number(engine, 0, formats::fp32);
  clean_steps_ = make_number(engine, 0);
  skipped_steps_ = make_number(engine, 0);
}

PassState LossScaler::attach(PassState state) const {
  if (scales()) state.loss_scale = &scale_;
  state.gradients_may_overflow = dynamic();
  return state;
}

void LossScaler::inspect(std::span<const Tensor> gradients) {
  static const Program count = Program::trace([](auto g) { return total(1 - equal(0 * g, 0)); });
  static const Program add = Program::trace([](auto a, auto b) { return a + b; });
  if (!dynamic()) return;
  Engine& engine = objective_.engine();
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const Site site = objective_.tensors().site(i, "overflows");
    engine.map(count, {gradients[i]}, {i == 0 ? overflows_ : part_}, site);
    if (i > 0) engine.map(add, {overflows_, part_}, {overflows_}, site);
  }
}

void LossScaler::adapt() {
  static const Program program =
      Program::trace([](auto scale, auto clean, auto skipped, auto overflows, auto interval) {
        const Expr due = clean + 1 >= interval;
        const Expr grown = select(due * (2 * scale <= formats::fp32.max()), 2 * scale, scale);
        return std::array{select(overflows, scale / 2, grown),
                          select(overflows + due, 0, clean + 1), skipped + (overflows > 0)};
      });
  if (!dynamic()) return;
  const auto interval = static_cast<double>(objective_.options().loss_scaling->interval);
  objective_.engine().map(program, {scale_, clean_steps_, skipped_steps_, overflows_, interval},
                          {scale_, clean_steps_, skipped_steps_}, {"the", "loss scale"});
}

Solver::Numbers LossScaler::numbers() const {
  if (!dynamic()) return {};
  return {{"loss_scale", scale_}, {"clean_steps", clean_steps_}, {"skipped_steps", skipped_steps_}};
}

}  // namespace halp
