// What tracing records, drops and refuses.
#include "halp/numerics/program.hpp"

#include <gmock/gmock.h>

#include "support.hpp"

namespace halp::test {
namespace {

using testing::ElementsAre;

std::vector<Op> ops(const Program& program) {
  std::vector<Op> result;
  for (const auto& instruction : program.instructions()) result.push_back(instruction.op);
  return result;
}

TEST(Program, ComputesNothingTwiceOrForNoResult) {
  const Program program = Program::trace([](auto a, auto b) {
    [[maybe_unused]] const auto unused = log(b);
    return std::array{exp(a) * exp(a), exp(a)};
  });
  EXPECT_THAT(ops(program), ElementsAre(Op::input, Op::exp, Op::multiply));
  EXPECT_EQ(program.input_count(), 2);
  EXPECT_TRUE(program.reads(0));
  EXPECT_FALSE(program.reads(1));
}

TEST(Program, DropsTheStructuralZeroButNotTheNumberZero) {
  const Expr zero;
  const auto structural = [&](auto a, auto b) {
    return (zero + a) - zero * b + narrow(row_sum(-zero / b)) + select(b, zero, zero);
  };
  EXPECT_THAT(ops(Program::trace(structural)), ElementsAre(Op::input));
  EXPECT_THAT(ops(Program::trace([&](auto a) { return zero - a; })),
              ElementsAre(Op::input, Op::negate));
  EXPECT_THAT(ops(Program::trace([&](auto a) { return zero * a; })), ElementsAre(Op::constant));
  // 0·x is NaN for an infinite x, and the two zeros are different constants.
  EXPECT_THAT(ops(Program::trace([](auto a) { return a * 0.0 + -0.0; })),
              ElementsAre(Op::input, Op::constant, Op::multiply, Op::constant, Op::add));
}

TEST(Program, KnowsEachValuesLastUseAndEachResultsInputs) {
  const Program program = Program::trace([](auto a, auto b) {
    return std::array{total(-a), (a + b) * b};
  });
  ASSERT_THAT(ops(program), ElementsAre(Op::input, Op::negate, Op::input, Op::add, Op::multiply));
  std::vector<int> last_uses;
  for (const auto& instruction : program.instructions()) last_uses.push_back(instruction.last_use);
  EXPECT_THAT(last_uses, ElementsAre(3, 5, 4, 4, 5));
  EXPECT_EQ(program.results()[0].inputs, 0b01);
  EXPECT_EQ(program.results()[1].inputs, 0b11);
}

TEST(Program, KnowsWhetherItSeesRows) {
  EXPECT_FALSE(Program::trace([](auto x) { return total(exp(x)); }).sees_rows());
  EXPECT_TRUE(Program::trace([](auto x) { return column_sums(x); }).sees_rows());
  EXPECT_TRUE(Program::trace([](auto x) { return x + column(); }).sees_rows());
  EXPECT_TRUE(Program::trace([](auto x) { return row_argmax(x); }).sees_rows());
}

TEST(Program, RefusesAReductionAsAnOperand) {
  EXPECT_THAT([] { Program::trace([](auto x) { return x / total(x); }); },
              refuses("only be a result"));
  EXPECT_THAT([] { Program::trace([](auto x) { return total(column_sums(x)); }); },
              refuses("only be a result"));
}

TEST(Program, RunsAtEachLimitAndRefusesMore) {
  const auto build = [](std::size_t instructions, std::size_t inputs, std::size_t results) {
    Expr x = Expr::input(inputs - 1);
    for (std::size_t i = 1; i < instructions; ++i) x = -x;
    return Program(std::vector(results, x), inputs);
  };
  EXPECT_THAT([&] { build(Program::max_instructions + 1, 1, 1); }, refuses("512 operations"));
  EXPECT_THAT([&] { build(1, Program::max_inputs + 1, 1); }, refuses("64 inputs"));
  EXPECT_THAT([&] { build(1, 1, Program::max_results + 1); }, refuses("16 results"));

  Engine engine(make_cpu_backend(1));
  std::vector<Operand> inputs(Program::max_inputs);
  inputs.back() = 3;
  std::vector<Tensor> outputs(Program::max_results);
  for (Tensor& output : outputs) output = engine.empty({}, fp32);
  engine.map(build(Program::max_instructions, inputs.size(), outputs.size()), {}, inputs, outputs,
             fp32, {});
  for (const Tensor& output : outputs) EXPECT_EQ(engine.value(output), -3);
}

}  // namespace
}  // namespace halp::test
