// Each layer's gradients and deltas.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/nn/frozen.hpp"
#include "halp/nn/linear.hpp"
#include "halp/nn/lstm.hpp"
#include "nn/probe.hpp"

namespace halp::test {
namespace {

PrecisionPolicy scaled(const Format& format, DeltaRule rule = DeltaRule::stable,
                       Rounding rounding = Rounding::near) {
  auto policy = PrecisionPolicy::uniform({format, rounding, Scaling::tensor}, formats::fp64);
  policy.delta_rule = rule;
  return policy;
}

/// The greatest relative error of one rounding.
double unit(const PrecisionPolicy& policy) {
  return policy.formats[0].epsilon() / (policy.rounding == Rounding::near ? 2 : 1);
}

// The root mean square of a rounding's error is under half a unit, and independent errors add in
// squares. So this allows for 64 roundings, which is about what lies between an LSTM's first input
// and its gradient, four steps forward and four back.
constexpr double few_units = 4;

/// The relative error of each part of the delta, in units, for a change of this size.
std::vector<double> delta_errors(Probe& probe, double size, const PrecisionPolicy& policy) {
  const Point change = probe.rounded(probe.change(size), policy[Role::weight]);
  const Point found = probe.delta(probe.center(), change, policy);
  const Point truth = probe.true_delta(probe.center(), change);
  std::vector<double> errors;
  errors.reserve(truth.size());
  for (std::size_t part = 0; part < truth.size(); ++part) {
    errors.push_back(relative_error(found[part], truth[part]) / unit(policy));
  }
  return errors;
}

class EachLayer : public testing::TestWithParam<Specimen> {};

TEST_P(EachLayer, GradientsMatchCentralDifferences) {
  // Truncation leaves h²/6 = 2e-11 times a third derivative, and rounding 1e-16 / h = 1e-11 times
  // the size of the terms. Both factors are below 100 here.
  constexpr double h = 1e-5;
  constexpr double tolerance = 3e-9;
  Probe probe(GetParam());
  const Point center = probe.center();
  const Point gradient = probe.plain(center);
  double largest = 0;
  for (std::size_t part = 0; part < center.size(); ++part) {
    if (part == Probe::dy || (part == Probe::x && !probe.input_moves())) continue;
    for (std::size_t i = 0; i < center[part].size(); ++i) {
      const auto output = [&](double step) {
        Point moved = center;
        moved[part][i] += step;
        return probe.plain(moved)[Probe::dy];
      };
      const std::vector<double> above = output(h);
      const std::vector<double> below = output(-h);
      double slope = 0;
      for (std::size_t j = 0; j < above.size(); ++j) {
        slope += center[Probe::dy][j] * (above[j] - below[j]) / (2 * h);
      }
      ASSERT_NEAR(gradient[part][i], slope, tolerance) << probe.name(part) << ", element " << i;
      largest = std::max(largest, std::abs(slope));
    }
  }
  EXPECT_GT(largest, 0.1);
}

// Examples are held in fp32, and have no delta.
TEST_P(EachLayer, KeepsFp64AsTheFirstLayer) {
  constexpr double tolerance = 64 * 0x1p-53;  // As many roundings as above, all in one direction.
  Probe inner(GetParam());
  Probe first(GetParam(), true);
  const Point center = first.center();
  const Point expected = inner.plain(center);
  const Point found = first.plain(center);
  const Point change = first.change(0.01);
  const Point delta =
      first.delta(center, change, PrecisionPolicy::uniform({formats::fp64}, formats::fp64));
  const Point truth = first.true_delta(center, change);
  for (std::size_t part = Probe::dy; part < center.size(); ++part) {
    EXPECT_EQ(found[part], expected[part]) << first.name(part);
    EXPECT_LE(relative_error(delta[part], truth[part]), tolerance) << first.name(part);
  }
}

TEST_P(EachLayer, StableDeltaIsZeroAtTheCentre) {
  for (const bool first_layer : {false, true}) {
    Probe probe(GetParam(), first_layer);
    const Point zero = probe.change(0);
    for (const PrecisionPolicy& policy :
         {PrecisionPolicy::uniform({formats::fp16}), scaled(formats::fp16), scaled(formats::e4m3),
          scaled(formats::e4m3, DeltaRule::stable, Rounding::stoc)}) {
      EXPECT_EQ(probe.delta(probe.center(), zero, policy), zero);
    }
  }
}

TEST_P(EachLayer, StableDeltaStaysAccurateAsItShrinks) {
  Probe probe(GetParam());
  double worst = 0;
  for (const PrecisionPolicy& policy : {scaled(formats::fp16), scaled(formats::e4m3),
                                        scaled(formats::e4m3, DeltaRule::stable, Rounding::stoc)}) {
    for (int digits = 1; digits <= 12; ++digits) {
      const std::vector<double> errors = delta_errors(probe, std::pow(10, -digits), policy);
      for (std::size_t part = 0; part < errors.size(); ++part) {
        EXPECT_LE(errors[part], few_units)
            << probe.name(part) << " at 1e-" << digits << ", with a unit of " << unit(policy);
        worst = std::max(worst, errors[part]);
      }
    }
  }
  RecordProperty("worst_units", std::to_string(worst));
}

INSTANTIATE_TEST_SUITE_P(, EachLayer, testing::ValuesIn(specimens()),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Graphs, EachLayer, testing::ValuesIn(graph_specimens()),
                         testing::PrintToStringParamName());

std::vector<Specimen> nonlinear_specimens() {
  std::vector<Specimen> result;
  std::ranges::copy_if(specimens(), std::back_inserter(result), [](const Specimen& s) {
    return s.nature == Nature::smooth || s.nature == Nature::kinked;
  });
  return result;
}

class NonlinearLayer : public testing::TestWithParam<Specimen> {};

TEST_P(NonlinearLayer, SubtractedDeltaIsLostAsItShrinks) {
  Probe probe(GetParam());
  const PrecisionPolicy policy = scaled(formats::fp16, DeltaRule::subtract);
  // Its error is a few units of the value. That is up to 20, and the change is about 1/20.
  const double value_over_change = GetParam().nature == Nature::kinked ? 400 : 40;
  const std::vector<double> large = delta_errors(probe, 1e-1, policy);
  const std::vector<double> small = delta_errors(probe, 1e-12, policy);
  for (const std::size_t part : {Probe::x, Probe::dy}) {
    EXPECT_LE(large[part], few_units * value_over_change) << probe.name(part);
    // At least a tenth is wrong. What goes through products alone is still found.
    EXPECT_GT(small[part] * unit(policy), 0.1) << probe.name(part);
  }
}

INSTANTIATE_TEST_SUITE_P(, NonlinearLayer, testing::ValuesIn(nonlinear_specimens()),
                         testing::PrintToStringParamName());

// Every number here is a small whole multiple of a power of two, so the deltas must be exact.
class KinkedLayer : public testing::TestWithParam<Specimen> {
 protected:
  /// `offset` plus -2, -1, 0, 1 or 2 times `step`, which makes many zeros and ties.
  std::vector<double> grid(std::size_t part, double step, double offset = 0) {
    std::vector<double> values = draws_.uniform(probe_.center()[part].size(), -2, 3);
    for (double& value : values) value = offset + step * std::floor(value);
    return values;
  }

  void expect_exact(const Point& center, const Point& change, const PrecisionPolicy& policy) {
    const Point truth = probe_.true_delta(center, change);
    EXPECT_EQ(probe_.delta(center, change, policy), truth);
    // Only a gradient that has changed its path can change by more than δdy.
    const auto largest = [](const std::vector<double>& values) {
      return std::max(std::ranges::max(values), -std::ranges::min(values));
    };
    EXPECT_GT(largest(truth[Probe::x]), largest(change[Probe::dy]));
  }

  Probe probe_{GetParam()};
  Parameters draws_{9};
};

TEST_P(KinkedLayer, DeltaIsExactAcrossKinks) {
  for (const DeltaRule rule : {DeltaRule::stable, DeltaRule::subtract}) {
    for (const Format& format : {formats::fp16, formats::e4m3}) {
      expect_exact({grid(Probe::x, 1), grid(Probe::dy, 1)},
                   {grid(Probe::x, 1), grid(Probe::dy, 0.5)}, scaled(format, rule));
    }
  }
}

TEST_P(KinkedLayer, TinyDeltaDecidesATie) {
  for (const Format& format : {formats::fp16, formats::e4m3}) {
    expect_exact({grid(Probe::x, 1), grid(Probe::dy, 1)},
                 {grid(Probe::x, 0x1p-40), grid(Probe::dy, 0)}, scaled(format));
  }
}

TEST_P(KinkedLayer, CentresWithinAnUlpAreToldApart) {
  // All of a pool's inputs round to 1. A ReLU's are below the unscaled format's range.
  const double offset = GetParam().name == "MaxPool" ? 1 : 0;
  const Point center{grid(Probe::x, 0x1p-30, offset), grid(Probe::dy, 1)};
  for (const Format& format : {formats::fp16, formats::e4m3}) {
    expect_exact(center, {grid(Probe::x, 0x1p-30), grid(Probe::dy, 0)}, scaled(format));
  }
}

INSTANTIATE_TEST_SUITE_P(, KinkedLayer, testing::Values(specimen("Relu"), specimen("MaxPool")),
                         testing::PrintToStringParamName());

TEST(MaxPool, TieSendsTheGradientToTheFirst) {
  Probe probe(specimen("MaxPool"));
  Point point = probe.center();
  std::ranges::fill(point[Probe::x], 1);
  const std::vector<double> dx = probe.plain(point)[Probe::x];
  EXPECT_EQ(dx[0], point[Probe::dy][0]);
  for (const std::size_t other : {3, 12, 15}) EXPECT_EQ(dx[other], 0);
}

TEST(CrossEntropy, DeltaSurvivesAMoveThatWouldOverflowExp) {
  Probe probe(specimen("CrossEntropy"));
  for (const double error : delta_errors(probe, 1000, scaled(formats::fp16))) {
    EXPECT_LE(error, few_units);
  }
}

/// A pass that has begun, and a Linear to use in it.
class Misuse : public testing::Test {
 protected:
  Misuse() { pass_.begin(Pass::Kind::plain, policy_, {.parameters = weights_}, RandomStream()); }
  Value zeros(const Shape& shape) { return pass_.input(engine_.zeros(shape, {})); }

  Engine engine_{make_cpu_backend(1)};
  PrecisionPolicy policy_;
  Parameters parameters_{1};
  Linear linear_{"linear", parameters_, {2, 3}, 4};
  std::vector<Tensor> weights_{engine_.zeros({4, 6}, {}), engine_.zeros({4}, {})};
  Pass pass_{engine_};
};

TEST_F(Misuse, LinearRefusesExamplesOfAnotherSize) {
  EXPECT_EQ(linear_.forward(pass_, zeros({5, 6})).shape(), (Shape{5, 4}));
  EXPECT_EQ(linear_.forward(pass_, zeros({7, 5, 2, 3})).shape(), (Shape{35, 4}));
  EXPECT_THROW(linear_.forward(pass_, zeros({5, 12})), InputError);
  EXPECT_THROW(linear_.forward(pass_, zeros({4, 3})), InputError);
}

TEST_F(Misuse, LinearRefusesEmptyExamples) {
  EXPECT_THROW(Linear("empty", parameters_, {2, 2, 0}, 4), InputError);
}

TEST_F(Misuse, LstmRefusesAMatrix) {
  EXPECT_THROW(Lstm("lstm", parameters_, 2, 3).forward(pass_, zeros({4, 2})), InputError);
}

TEST_F(Misuse, FrozenRefusesATrainedInput) {
  const Value moving = linear_.forward(pass_, zeros({5, 6}));
  EXPECT_THROW(Frozen("trunk", {}, {}, 4, policy_).forward(pass_, moving), InputError);
}

TEST(Pass, RoundsExamplesInEveryKindOfPass) {
  Engine engine(make_cpu_backend(1));
  const auto policy = PrecisionPolicy::uniform({formats::e4m3});
  for (const Contents contents : {Contents::data, Contents::values}) {
    const Tensor examples = engine.from_values(std::array{1.3}, {1}, {}, contents);
    for (const Pass::Kind kind : {Pass::Kind::plain, Pass::Kind::delta}) {
      Pass pass(engine);
      CenterRecord record;
      pass.begin(kind, policy, {}, RandomStream(), &record);
      EXPECT_EQ(engine.value(pass.current(pass.input(examples))), 1.25);
    }
  }
}

}  // namespace
}  // namespace halp::test
