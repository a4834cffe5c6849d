#include "codegen/link.hpp"

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <deque>
#include <future>
#include <mutex>

#include <tessera/core/dims.hpp>

#include "support/files.hpp"

LLD_HAS_DRIVER(elf)

namespace tessera::detail {
namespace {

/// What `write` puts into the file whose path it is given. That is a pipe, since LLVM installs handlers for most
/// signals as soon as it writes a regular file.
std::string written_by(const std::function<void(const std::string& path)>& write) {
  std::array<int, 2> ends{-1, -1};
  const int opened = ::pipe2(ends.data(), O_CLOEXEC);
  const Descriptor outlet(opened == 0 ? ends[0] : -1, "link the kernels");
  const Descriptor inlet(ends[1], "link the kernels");
  // The pipe may never report its end, if the process forks meanwhile.
  const Descriptor finished(::eventfd(0, EFD_CLOEXEC), "link the kernels");
  std::future<std::string> contents = std::async(std::launch::async, [&] {
    std::string bytes;
    std::array<char, 1 << 16> piece{};
    for (std::array<pollfd, 2> both{{{finished.number(), POLLIN}, {outlet.number(), POLLIN}}};;) {
      if (::poll(both.data(), both.size(), -1) <= 0) continue;
      if (both[1].revents == 0) return bytes;
      bytes.append(piece.data(), std::max<ssize_t>(::read(outlet.number(), piece.data(), piece.size()), 0));
    }
  });
  {
    const auto tell = [](const Descriptor* event) { ::eventfd_write(event->number(), 1); };
    const std::unique_ptr<const Descriptor, decltype(tell)> at_end(&finished, tell);
    write(inlet.path());
  }
  return contents.get();
}

}  // namespace

std::shared_mutex& llvm_options_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

std::string link_shared_object(std::span<const std::string> objects, const std::vector<std::string>& flags) {
  std::vector<std::string> arguments{"ld.lld", "-shared", "--threads=1"};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  std::deque<Descriptor> inputs;
  for (const std::string& object : objects) {
    inputs.emplace_back(::memfd_create("tessera-object", MFD_CLOEXEC), "link the kernels").write(object);
    arguments.push_back(inputs.back().path());
  }
  std::string messages;
  int status = 0;
  std::string linked = written_by([&](const std::string& output) {
    std::vector<const char*> pointers = mapped(arguments, [](const std::string& word) { return word.c_str(); });
    pointers.insert(pointers.end(), {"-o", output.c_str()});
    llvm::raw_string_ostream stream(messages);
    const std::scoped_lock lock(llvm_options_mutex());
    status = lld::lldMain(pointers, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode;
  });
  if (status != 0) throw DeviceError("cannot link the kernels: {}", messages);
  return linked;
}

}  // namespace tessera::detail
