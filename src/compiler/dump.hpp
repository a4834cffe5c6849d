#pragma once

#include <string>
#include <string_view>

namespace tessera::detail {

/// The files of one compilation, in a folder that no other one uses.
class Dump {
public:
  /// With an empty `parent` it writes nothing.
  Dump(const std::string& parent, const std::string& program);

  explicit operator bool() const { return !folder_.empty(); }
  void write(const std::string& name, std::string_view text) const;

private:
  std::string folder_;
};

}  // namespace tessera::detail
