// Runs the target that $HALP_FUZZ_TARGET names: under libFuzzer, or else once on each file given.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "halp/emu/error.hpp"
#include "target.hpp"

namespace halp::fuzz {
namespace {

auto& targets() {
  static std::map<std::string_view, void (*)(std::string_view)> all;
  return all;
}

/// Returns whether the bytes were accepted.
bool run(std::string_view bytes) {
  static const char* const name = std::getenv("HALP_FUZZ_TARGET");
  require(name != nullptr && targets().contains(name), "HALP_FUZZ_TARGET names a target");
  try {
    targets().at(name)(bytes);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

Target::Target(std::string_view name, void (*parse)(std::string_view)) { targets()[name] = parse; }

std::filesystem::path as_file(std::string_view bytes, int slot) {
  static const std::array files{memfd_create("fuzz", 0), memfd_create("fuzz", 0)};
  const int file = files.at(slot);
  require(ftruncate(file, 0) == 0 &&
              pwrite(file, bytes.data(), bytes.size(), 0) == static_cast<ssize_t>(bytes.size()),
          "the input can be written");
  return "/proc/self/fd/" + std::to_string(file);
}

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "it is not true that %s\n", what);
  std::abort();
}

}  // namespace halp::fuzz

#ifdef HALP_LIBFUZZER
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  halp::fuzz::run({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
#else
int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    halp::fuzz::require(file.is_open(), "the input can be read");
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    std::puts(halp::fuzz::run(bytes) ? "accepted" : "refused");
  }
}
#endif
