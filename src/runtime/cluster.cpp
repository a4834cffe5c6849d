#include <cstdlib>
#include <filesystem>

#include "runtime/drivers/shared_library.hpp"
#include "runtime/queue.hpp"
#include "runtime/transports/transport.hpp"

namespace tessera {
namespace detail {
namespace {

/// Sends `mine` to the processes that collect, and returns `sizes[p]` bytes from each process `p`, one after another.
std::string collect(Network& network, std::string_view mine, const Dims& sizes, GatherTo where, std::string_view step) {
  constexpr int64_t longest = int64_t{1} << 28;
  struct Boxes {
    std::string out;
    std::string in;
  };
  const auto boxes = std::make_shared<Boxes>(Boxes{std::string(mine), {}});
  Post post;
  const auto add = [&](std::vector<Message>& messages, int64_t peer, int64_t offset, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += longest)
      messages.push_back({peer, offset + done, std::min(longest, bytes - done)});
  };
  for (int64_t peer = 0; peer < network.size(); ++peer) {
    if (where == GatherTo::all || peer == 0) add(post.sends, peer, 0, std::ssize(mine));
    if (where == GatherTo::first && network.rank() != 0) continue;
    add(post.receives, peer, std::ssize(boxes->in), sizes[peer]);
    boxes->in.resize(boxes->in.size() + sizes[peer]);
  }
  try {
    network.start(0, post, reinterpret_cast<const std::byte*>(boxes->out.data()),
                  reinterpret_cast<std::byte*>(boxes->in.data()));
    network.wait(0, step);
  } catch (...) {
    network.keep_if_failed(boxes);
    throw;
  }
  return std::move(boxes->in);
}

/// A file beside this library.
std::string beside_runtime(const char* name) {
  Dl_info self{};
  const bool found = ::dladdr(reinterpret_cast<void*>(&beside_runtime), &self) != 0;
  return found ? std::filesystem::path(self.dli_fname).replace_filename(name).string() : name;
}

}  // namespace

std::vector<std::string> gather(Network& network, std::string_view bytes, GatherTo where, std::string_view step) {
  const int64_t size = std::ssize(bytes);
  Dims sizes(network.size(), sizeof size);
  const std::string counts = collect(network, {reinterpret_cast<const char*>(&size), sizeof size}, sizes, where, step);
  std::copy(counts.begin(), counts.end(), reinterpret_cast<char*>(sizes.data()));
  const std::string all = collect(network, bytes, sizes, where, step);

  std::vector<std::string> pieces;
  for (int64_t start = 0; const int64_t length : counts.empty() ? Dims{} : sizes)
    pieces.push_back(all.substr(std::exchange(start, start + length), length));
  return pieces;
}

}  // namespace detail

bool Cluster::is_launched() {
  const std::array variables{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
  return std::any_of(variables.begin(), variables.end(), [](const char* name) {
    const char* count = std::getenv(name);
    return count != nullptr && std::string_view(count) != "1";
  });
}

Cluster Cluster::mpi(const ClusterOptions& options) {
  if (!(options.timeout_seconds > 0))
    throw ProgramError("a cluster's timeout must be positive, not {} seconds", options.timeout_seconds);
  detail::MakeNetwork make = nullptr;
  detail::SharedLibrary({detail::beside_runtime("libtessera-mpi.so")}, RTLD_GLOBAL)
      .required("MPI, or Tessera's library for it,")
      .find(make, "tessera_make_mpi_network");
  return Cluster(std::shared_ptr<detail::Network>(make(options)));
}

std::int64_t Cluster::rank() const { return network_->rank(); }
std::int64_t Cluster::size() const { return network_->size(); }
void Cluster::fail(std::string_view message) const noexcept { network_->fail(message); }

std::vector<std::string> Cluster::gather(std::string_view bytes) const {
  stream_.thread().queue()->drain();
  return detail::gather(*network_, bytes, detail::GatherTo::first, "gather");
}

std::vector<std::string> Cluster::all_gather(std::string_view bytes) const {
  stream_.thread().queue()->drain();
  return detail::gather(*network_, bytes, detail::GatherTo::all, "all_gather");
}

}  // namespace tessera
