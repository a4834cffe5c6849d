#pragma once

#include <map>

#include <tessera/runtime/array.hpp>

namespace tessera {

/// Named arrays in safetensors files. Those are mapped, so only what is used is read, and must not be written to while
/// it lives. Copies are the same checkpoint.
class TESSERA_API Checkpoint {
public:
  /// `path` is a safetensors file, the JSON index of several, or a folder with either. Throws ProgramError if a file is
  /// malformed or cut short, and DeviceError if it cannot be read.
  static Checkpoint open(const std::string& path);

  /// In their alphabetical order.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;
  /// It is valid while the checkpoint lives. Throws Unsupported for an element type that Tessera lacks.
  HostView at(std::string_view name) const;
  /// That of all files.
  const std::map<std::string, std::string>& metadata() const;

private:
  struct Contents;
  explicit Checkpoint(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace tessera
