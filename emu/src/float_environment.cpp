#include "halp/emu/float_environment.hpp"

namespace halp {

DefaultFloatEnvironment::DefaultFloatEnvironment() {
  std::fegetenv(&callers_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() { std::fesetenv(&callers_); }

}  // namespace halp
