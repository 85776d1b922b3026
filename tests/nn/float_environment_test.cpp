// Initial values do not depend on the caller's floating-point state.
#include "emu/caller_state.hpp"
#include "halp/nn/parameters.hpp"

namespace halp::test {
namespace {

TEST(FloatEnvironment, InitialValues) {
  expect_same_in_every_state([](Results& results) {
    Parameters parameters(1);
    results.add(parameters.normal(100));
    results.add(parameters.uniform(100, -0.1, 0.3));
    results.add(parameters.fan_in_uniform(100, 7));
  });
}

}  // namespace
}  // namespace halp::test
