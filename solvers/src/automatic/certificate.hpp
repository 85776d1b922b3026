// Whether a run has succeeded, and if not, why.
#pragma once

#include "automatic/method.hpp"

namespace halp::automatic {

/// For a run that ends with this gradient. `cause` is what limits it, if that is above the
/// tolerance.
Certificate certificate_for(double norm, double tolerance,
                            const std::pair<Limit, std::string>& cause);

/// Whether the centre meets the tolerance. A relative one may be lowered first, if the run began at
/// weights of a length other than 0. That takes a wide pass or two.
bool meets_tolerance(Context& context, Method& method, double start_length);

/// For a run that has met its tolerance, stalled or used up its budget. It may take five wide
/// passes.
Certificate certify(Context& context, Method& method);

}  // namespace halp::automatic
