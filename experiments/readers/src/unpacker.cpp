#include "readers/unpacker.hpp"

#include "halp/emu/error.hpp"
#include "readers/text_reader.hpp"

namespace halp {

Unpacker::Unpacker(Source source, int (*enable)(archive*), std::string complaint)
    : source_(std::move(source)), complaint_(std::move(complaint)) {
  const auto supply = [](archive* /*from*/, void* unpacker, const void** bytes) -> la_ssize_t {
    auto& self = *static_cast<Unpacker*>(unpacker);
    try {
      self.piece_ = self.source_();
    } catch (...) {
      self.fault_ = std::current_exception();
      return -1;
    }
    *bytes = self.piece_.data();
    return std::ssize(self.piece_);
  };
  if (!archive_) throw std::bad_alloc();
  enable(get());
  if (archive_read_open(get(), this, nullptr, supply, nullptr) != ARCHIVE_OK) fail();
}

archive_entry* Unpacker::next() {
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(get(), &entry);
  if (fault_ || (status != ARCHIVE_OK && status != ARCHIVE_WARN && status != ARCHIVE_EOF)) fail();
  return status == ARCHIVE_EOF ? nullptr : entry;
}

std::size_t Unpacker::read(void* to, std::size_t count) {
  const la_ssize_t got = archive_read_data(get(), to, count);
  if (fault_ || got < 0) fail();
  return static_cast<std::size_t>(got);
}

void Unpacker::fail() const {
  if (fault_) std::rethrow_exception(fault_);
  const char* cause = archive_error_string(get());
  throw InputError(complaint_ + ": " + quote(cause != nullptr ? cause : "it ends early"));
}

}  // namespace halp
