#include "automatic/system.hpp"

namespace halp::automatic {

Vector random_move(Context& context, double length) {
  Vector move(context.size());
  const double element = power_of_two(length / std::sqrt(static_cast<double>(move.size())));
  const RandomStream random = context.fresh_bits();
  for (std::size_t i = 0; i < move.size(); ++i) {
    move[i] = random.bits(i) >> 31 == 0 ? element : -element;
  }
  return move;
}

Vector gradient_change(Context& context, Passes& passes, const Vector& move, Batches batches) {
  passes.round_examples();
  const Tensors delta = context.upload(move, Role::weight, "delta");
  const double norm = length(move);
  const Engine::Check check = context.check_steps();
  return times(norm, context.download(passes.gradient_change(delta, 1 / norm, batches)));
}

System::System(Context& context, Passes& passes, const Vector& ridge, double reach)
    : context_(context), passes_(passes), reach_(reach), diagonal_(ridge.size(), 1) {
  if (context.choices().step) {
    passes.round_examples();
  } else {
    // In the Basis all features have like sizes, so one number stands for the diagonal of H.
    const Vector move = random_move(context, reach);
    const Batches some = batches().first(
        std::max(batches().size() / 16, std::min<std::size_t>(batches().size(), 8)));
    const double c = automatic::dot(move, gradient_change(context, passes, move, some)) /
                     automatic::dot(move, move);
    for (std::size_t i = 0; i < ridge.size(); ++i) {
      if (std::isnormal(std::abs(c) + ridge[i])) diagonal_[i] = std::abs(c) + ridge[i];
    }
  }
  top_ = power_of_two(1 / std::sqrt(std::ranges::min(diagonal_)));
  Vector scales = diagonal_;
  for (double& s : scales) s = 1 / (top_ * std::sqrt(s));
  // A scale below the format's range may be rounded far up, and its ridge would then swamp all the
  // others. At 0, its weight is left to solution().
  Vector rounded = context.download(context.upload(scales, Role::weight, "scales"));
  for (std::size_t i = 0; i < scales.size(); ++i) {
    if (rounded[i] > 2 * scales[i]) rounded[i] = 0;
  }
  scales_ = context.upload(rounded, Role::weight, "scales");
  rounded_ = times(top_, context.download(scales_));
  ridge_ = context.upload(scaled(scaled(ridge)), Role::weight, "ridge");
}

Vector System::scaled(Vector q) const {
  for (std::size_t i = 0; i < q.size(); ++i) q[i] *= rounded_[i];
  return q;
}

Vector System::solution(std::span<const Term> terms, double norm, const Vector& q) const {
  Vector u(q.size());
  for (const auto& [delta, factor] : terms) {
    u = plus(std::move(u), norm * top_ * factor, context_.download(delta));
  }
  for (std::size_t i = 0; i < q.size(); ++i) {
    if (rounded_[i] == 0) u[i] = q[i] / diagonal_[i];  // So great a ridge is all that counts.
  }
  context_.work.wide_multiply_adds += static_cast<double>((terms.size() + 8) * q.size());
  return u;
}

// δ = t·S·p
Term System::move_for(const Tensors& p, double norm) {
  const Program& scale = Program::once([](auto x, auto s, auto t) { return t * s * x; });
  const double t = power_of_two(reach_ / norm);
  return {store(scale, {&p, &scales_}, {t}, Role::weight, "delta"), 1 / t};
}

// H·δ ≈ ∇f(o + δ) - ∇f(o)
System::Product System::multiply(const Tensors& p, double norm, Batches batches) {
  const Program& finish =
      Program::once([](auto change, auto s, auto ridge, auto x) { return s * change + ridge * x; });
  const Term move = move_for(p, norm);
  const Tensors change = passes_.gradient_change(move.delta, top_ * top_ * move.factor, batches);
  return {store(finish, {&change, &scales_, &ridge_, &p}, {}, Role::gradient, "product"), move};
}

Tensors System::add(const Tensors& a, double factor, const Tensors& b, Role role,
                    std::string_view what) {
  const Program& sum = Program::once([](auto x, auto y, auto c) { return x + c * y; });
  return store(sum, {&a, &b}, {factor}, role, what);
}

Tensors System::store(const Program& program, std::initializer_list<const Tensors*> tensors,
                      std::initializer_list<double> numbers, Role role, std::string_view what) {
  const ParameterTensors& parameters = context_.objective.tensors();
  const RandomStream random = context_.fresh_bits();
  Tensors results;
  std::vector<Operand> operands;
  for (std::size_t i = 0; i < parameters.trained(); ++i) {
    operands.clear();
    for (const Tensors* each : tensors) operands.emplace_back((*each)[i]);
    operands.insert(operands.end(), numbers.begin(), numbers.end());
    const Tensor& result = results.emplace_back(parameters.empty(i, role));
    context_.engine().map(program, result.shape(), operands, {&result, 1}, result.precision(),
                          parameters.site(i, what, random));
  }
  context_.work.narrow_multiply_adds += static_cast<double>(context_.size() * (tensors.size() - 1));
  return results;
}

double System::dot(const Tensors& a, const Tensors& b) {
  const Program& program = Program::once([](auto x, auto y) { return total(x * y); });
  double result = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const Tensor part = context_.engine().measurement();
    context_.engine().map(program, {a[i], b[i]}, {part}, {"a", "dot product"});
    result += context_.engine().value(part);
  }
  context_.work.narrow_multiply_adds += static_cast<double>(context_.size());
  return result;
}

}  // namespace halp::automatic
