#include "cpu/unpacker.hpp"

namespace halp::cpu {

Elements Unpacker::unpack(const Tensor& tensor, std::size_t copies) {
  const ByteCode* const code = byte_code(tensor);
  if (code == nullptr) return any_elements(tensor);
  const Key key{&tensor.storage(), host(tensor).version, tensor.offset(), tensor.size(), copies};
  const std::size_t pitch = ceil_div(key.size, 16) * 16;  // Whole cache lines.
  if (slots_[0].key != key) std::swap(slots_[0], slots_[1]);
  if (slots_[0].key != key) {
    slots_[0].key = {};  // In case there is no memory.
    auto* const floats = slots_[0].floats.reserve<float>(copies * pitch);
    const auto work = [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
      const std::size_t first = begin % pitch;
      decode(*code, all_bytes(tensor), key.offset + first, std::min(end - begin, key.size), 1,
             floats + begin);
    };
    copies > 1 ? pool_.split(copies * pitch, copies, 0, work)
               : pool_.split(key.size, pool_.worthwhile(key.size / 8), 0, work);
    slots_[0].key = key;
  }
  return {slots_[0].floats.data<float>(), false, copies, pitch};
}

}  // namespace halp::cpu
