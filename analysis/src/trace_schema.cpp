#include "trace_schema.hpp"

#include <iterator>
#include <sstream>

namespace halp::schema {

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::vector<std::string> Matrix::columns() const {
  std::vector<std::string> result = words(head);
  for (std::size_t bin = 0; bin < bins; ++bin) result.push_back("bin" + std::to_string(bin));
  return result;
}

}  // namespace halp::schema
