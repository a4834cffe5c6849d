#pragma once

#include <tessera/ir/program.hpp>

namespace tessera::detail {

/// The files of one compilation, in a folder that no other one uses.
class Dump {
public:
  /// With an empty `parent` it writes nothing.
  Dump(const std::string& parent, const std::string& program);

  explicit operator bool() const { return !folder_.empty(); }
  void write(const std::string& name, std::string_view text) const;
  /// Numbers the files in the order of the calls.
  void write_pass(std::string_view pass, const Program& program, const std::function<std::string(Id)>& comment = {});

private:
  std::string folder_;
  int passes_ = 0;
};

}  // namespace tessera::detail
