// What `jax.export` serialises is a FlatBuffer without an identifier, of which only the module is needed.

#include <flatbuffers/flatbuffers.h>

#include "import/bytecode/reader.hpp"
#include "import/bytecode/tables.hpp"

namespace tessera::detail {
namespace {

/// `mlir_module_serialized`, in the table `Exported` of JAX's serialization.fbs.
constexpr flatbuffers::voffset_t module_field = 30;

/// Where the module is in `file`, and its length.
std::optional<std::pair<std::size_t, std::size_t>> find_module(std::string_view file) {
  if (file.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return std::nullopt;
  const std::vector<std::uint8_t> aligned(file.begin(), file.end());
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  if (verifier.VerifyOffset(std::size_t{0}) == 0) return std::nullopt;
  const auto* root = flatbuffers::GetRoot<flatbuffers::Table>(aligned.data());
  if (!root->VerifyTableStart(verifier) || !root->VerifyOffsetRequired(verifier, module_field)) return std::nullopt;
  const auto* module = root->GetPointer<const flatbuffers::Vector<std::uint8_t>*>(module_field);
  if (!verifier.VerifyVector(module)) return std::nullopt;
  return std::pair<std::size_t, std::size_t>(module->data() - aligned.data(), module->size());
}

}  // namespace

std::optional<std::string_view> find_bytecode(std::string_view file) {
  if (file.starts_with(bytecode_magic)) return file;
  // It starts with a small offset of 32 bits, which no text does in any encoding but UTF-32.
  constexpr std::size_t high_half = 2;
  const bool starts_with_offset = file.size() > high_half && file.substr(high_half).starts_with(std::string(2, '\0'));
  if (!starts_with_offset || file.find(bytecode_magic) == std::string_view::npos) return std::nullopt;
  const auto module = find_module(file);
  require(module && file.substr(module->first, module->second).starts_with(bytecode_magic),
          "this looks like what jax.export serialises, but it is corrupt or cut short");
  return file.substr(module->first, module->second);
}

}  // namespace tessera::detail
