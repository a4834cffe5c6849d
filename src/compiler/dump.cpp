#include "compiler/dump.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "support/pending_file.hpp"

namespace tessera::detail {

Dump::Dump(const std::string& parent, const std::string& program) {
  if (parent.empty()) return;
  make_folder(parent);
  std::string name = program.substr(0, 64);
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  for (int number = 0;; ++number) {
    folder_ = formatted("{}/{}.{}", parent, name.empty() ? "program" : name, number);
    if (::mkdir(folder_.c_str(), 0777) == 0) return;
    if (errno != EEXIST) throw_errno("create the folder " + folder_);
  }
}

void Dump::write(const std::string& name, std::string_view text) const {
  if (*this) write_file(folder_ + "/" + name, text);
}

}  // namespace tessera::detail
