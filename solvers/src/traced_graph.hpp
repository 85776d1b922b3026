// Replays a traced function's operations on the graph's builder.
#pragma once

#include "halp/solvers/traced_objective.hpp"

namespace halp {

/// The graph of the mean loss of a batch of `rows` examples. Its inputs are the arrays in turn,
/// three for a sparse one: the nonzeros, their rows and their columns; and last `rows`. `sizes` are
/// theirs.
graph::Executable build_traced_graph(const TracedFunction& function, std::size_t rows,
                                     const graph::Dims& sizes);

}  // namespace halp
