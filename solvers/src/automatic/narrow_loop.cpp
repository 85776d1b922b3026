#include "automatic/narrow_loop.hpp"

#include "halp/numerics/permutation.hpp"

namespace halp::automatic {
namespace {

/// A period keeps its terms until it ends, which limits how many a large model may have.
std::size_t affordable(std::size_t terms, const Context& context) {
  return std::clamp<std::size_t>((std::size_t{1} << 27) / context.size(), 8, terms);
}

/// The relative error of a store. A residual cannot be trusted far below that.
double unit_roundoff(const PrecisionPolicy& policy) {
  int bits = 8;
  for (const Role role : {Role::weight, Role::activation, Role::gradient}) {
    bits = std::min<int>(bits, policy[role].format.mantissa_bits + 1);
  }
  return std::ldexp(1.0, -bits);
}

/// A stochastic pass is cut into at most so many steps, as each also rounds the whole of x.
constexpr std::size_t most_steps_per_pass = 128;
constexpr std::size_t most_stochastic_passes = 8;
/// Conjugate gradients get as far in a pass as about this many steps of gradient descent.
constexpr double worth_of_a_pass = 16;

/// How A, as one step's batches have it, bounds the steps.
struct Bounds {
  double steepest;  // Its greatest eigenvalue.
  double noise;     // The variance of A·v over vᵀ·A·v.
};

Bounds measure(System& system, const Tensors& start, Batches some, Batches others) {
  Tensors v = start;
  double norm = std::sqrt(system.dot(v, v));
  Bounds bounds{};
  for (int k = 0; k < 8 && std::isnormal(norm); ++k) {
    Tensors image = system.multiply(v, norm, some).value;
    if (k == 0) {
      const Tensors other = system.multiply(v, norm, others).value;
      const Tensors gap = system.add(image, -1, other, Role::gradient, "product");
      bounds.noise = system.dot(gap, gap) / (system.dot(v, image) + system.dot(v, other));
    }
    v = std::move(image);
    const double next = std::sqrt(system.dot(v, v));
    bounds.steepest = next / std::exchange(norm, next);
  }
  return bounds;
}

}  // namespace

Steps conjugate_gradients(System& system, const Vector& q) {
  Context& context = system.context();
  const std::size_t fixed_count = context.options().period;
  const double roundoff = unit_roundoff(context.options().precision);
  const double aim = fixed_count > 0 ? 0 : std::min(roundoff, 1.0 / 16);
  const std::size_t most =
      fixed_count > 0 ? fixed_count : affordable(roundoff > 0.01 ? 32 : 96, context);

  Tensors r = context.upload(q, Role::gradient, "residual");
  Tensors p = context.upload(q, Role::momentum, "direction");
  Steps steps{.batches = system.batches().size()};
  const Engine::Check check = context.check_steps();
  while (steps.count < most && system.dot(r, r) > aim * aim) {
    const double norm = std::sqrt(system.dot(p, p));
    if (!std::isnormal(norm)) break;
    const auto [h, move] = system.multiply(p, norm, system.batches());
    const double curvature = system.dot(p, h);
    const double alpha = system.dot(r, p) / curvature;
    ++steps.count;
    if (!(curvature > 0) || !std::isfinite(alpha + curvature)) {
      // The model has no minimum this way, or overflowed. The first direction still leads down.
      if (steps.terms.empty()) steps.terms.push_back(move);
      break;
    }
    steps.terms.push_back({move.delta, alpha * move.factor});
    r = system.add(r, -alpha, h, Role::gradient, "residual");
    // Hestenes and Stiefel's β keeps two directions conjugate even if the products are noisy.
    const double beta = std::max(0.0, -system.dot(r, h) / curvature);
    p = system.add(r, beta, p, Role::momentum, "direction");
  }
  return steps;
}

std::optional<Steps> StochasticLoop::run(System& system, const Vector& q) {
  const Program& push = Program::once([](auto v, auto target, auto h, auto beta, auto alpha) {
    return beta * v + alpha * (target - h);
  });
  Context& context = system.context();
  const Batches all = system.batches();
  const std::optional<double> fixed_step = context.choices().step;
  const std::size_t group = fixed_step ? 1 : (all.size() - 1) / most_steps_per_pass + 1;
  const std::size_t per_pass = all.size() / group;
  if (!fixed_step &&
      (static_cast<double>(per_pass) < worth_of_a_pass || passes_ > most_stochastic_passes))
    return {};
  const std::size_t count = context.options().period > 0
                                ? context.options().period
                                : std::min(passes_, most_stochastic_passes) * per_pass;

  const Tensors random = context.upload(random_move(context, 1), Role::momentum, "direction");
  const Tensors target = context.upload(q, Role::gradient, "gradient at the centre");
  Tensors v = context.upload(Vector(q.size()), Role::momentum, "momentum");
  Tensors x = context.upload(Vector(q.size()), Role::weight, "delta");
  const Engine::Check check = context.check_steps();

  // The steepest direction bounds α. Momentum lengthens the steps to α / (1 - β), which the noise
  // bounds, and so does the time that momentum takes to build up.
  double alpha = caution_ * fixed_step.value_or(0);
  double beta = 0;
  if (!fixed_step) {
    const auto [steepest, noise] = measure(system, random, all.first(group), all.last(group));
    const double gain =
        std::clamp(0.5 * steepest / noise, 1.0, std::max(static_cast<double>(count) / 4, 1.0));
    if (!(steepest > 0 && noise >= 0 && std::isfinite(steepest + gain))) return {};
    alpha = caution_ / steepest;
    beta = 1 - 1 / gain;
    if (caution_ * gain * static_cast<double>(per_pass) < worth_of_a_pass) return {};
  }

  // The mean of the last x has far less noise than any one of them.
  const std::size_t tail = std::max<std::size_t>(count / 3, 1);
  const std::size_t spacing = (tail - 1) / affordable(32, context) + 1;
  Steps steps{.count = count, .batches = group};
  std::vector<std::size_t> order;
  for (std::size_t step = 0; step < count; ++step) {
    if (step % per_pass == 0) {
      order = random_permutation(all.size(), context.fresh_bits());
      for (std::size_t& index : order) index = all[index];
    }
    const Batches some = Batches(order).subspan(step % per_pass * group, group);
    const Tensors h = system.multiply(x, 1, some).value;
    v = system.store(push, {&v, &target, &h}, {beta, alpha}, Role::momentum, "momentum");
    x = system.add(x, 1, v, Role::weight, "delta");
    const std::size_t left = count - 1 - step;
    if (left < tail && left % spacing == 0) steps.terms.push_back(system.move_for(x, 1));
  }
  for (Term& term : steps.terms) term.factor /= static_cast<double>(steps.terms.size());
  return steps;
}

}  // namespace halp::automatic
