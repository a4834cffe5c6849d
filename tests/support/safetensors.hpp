#pragma once

#include <fstream>
#include <map>

#include <tessera/runtime.hpp>

namespace tessera::test {

inline void write_bytes(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

inline std::string safetensors_of(const std::string& header, std::string_view data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data);
}

inline std::string safetensors_of(const std::map<std::string, HostView>& arrays) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const auto& [name, view] : arrays) {
    std::string dtype(to_string(view.type.dtype()));
    std::ranges::transform(dtype, dtype.begin(), [](char letter) { return static_cast<char>(std::toupper(letter)); });
    header += fmt::format(R"(, "{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})", name, dtype,
                          detail::list(view.type.shape()), data.size(), data.size() + view.type.bytes());
    data.append(static_cast<const char*>(view.data), view.type.bytes());
  }
  return safetensors_of(header + "}", data);
}

}  // namespace tessera::test
