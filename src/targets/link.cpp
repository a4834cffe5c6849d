#include "targets/link.hpp"

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/mman.h>

#include <deque>
#include <mutex>

#include "support/files.hpp"

LLD_HAS_DRIVER(elf)

namespace tessera::detail {

std::shared_mutex& llvm_options_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

std::string link_shared_object(std::span<const std::string> objects, const std::vector<std::string>& flags) {
  const TemporaryFolder folder;  // lld writes only to a real file.
  std::vector<std::string> arguments{"ld.lld", "-shared", "--threads=1", "-o", folder / "kernels"};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  std::deque<Descriptor> inputs;
  for (const std::string& object : objects) {
    inputs.emplace_back(::memfd_create("tessera-object", MFD_CLOEXEC), "link the kernels").write(object);
    arguments.push_back(inputs.back().path());
  }
  std::vector<const char*> pointers;
  pointers.reserve(arguments.size());
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const std::scoped_lock lock(llvm_options_mutex());
  if (lld::lldMain(pointers, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    throw DeviceError("cannot link the kernels: {}", messages);
  return read_file(folder / "kernels");
}

}  // namespace tessera::detail
