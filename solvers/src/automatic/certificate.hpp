// Whether a run has succeeded, and if not, why.
#pragma once

#include "automatic/method.hpp"

namespace halp::automatic {

/// For a run that ends with this gradient. `cause` is what limits it, if that is above the
/// tolerance.
Certificate certificate_for(double norm, double tolerance,
                            const std::pair<Limit, std::string>& cause);

/// For a run that has met its tolerance, stalled or used up its budget. It may take three wide
/// passes.
Certificate certify(Context& context, Method& method);

}  // namespace halp::automatic
