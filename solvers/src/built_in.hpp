// The solvers that have names.
#pragma once

#include "halp/solvers/solver.hpp"

namespace halp {

std::unique_ptr<Solver> make_sgd(Objective& objective);
std::unique_ptr<Solver> make_svrg(Objective& objective);
std::unique_ptr<Solver> make_bc_sgd(Objective& objective);
std::unique_ptr<Solver> make_bc_svrg(Objective& objective);
std::unique_ptr<Solver> make_fixed_point(Objective& objective);

}  // namespace halp
