// A stand-in for NCCL on the GPU double. Its messages travel by MPI, when the stream gets to them.

#include "runtime/transports/nccl.hpp"

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include "doubles/gpu.hpp"

namespace {

using tessera::detail::nccl::Id;
using Start = std::function<void(MPI_Request*)>;

constexpr int invalid_usage = 5;
constexpr std::string_view unique = "an id from process 0";

struct Group {
  bool is_open = false;
  void* stream = nullptr;
  std::vector<Start> starts;
};
thread_local Group group;

MPI_Comm& mpi(void* communicator) { return *static_cast<MPI_Comm*>(communicator); }

/// Sends and receives outside a group could wait for each other for ever.
int add(int type, void* stream, Start start) {
  if (!group.is_open || type != tessera::detail::nccl::uint8) return invalid_usage;
  group.stream = stream;
  group.starts.push_back(std::move(start));
  return 0;
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int status) {
  return status == invalid_usage ? "invalid usage" : "remote process exited";
}
int ncclGetUniqueId(Id* id) { return unique.copy(id->bytes.data(), id->bytes.size()), 0; }
int ncclCommDestroy(void* communicator) { return delete &mpi(communicator), 0; }
int ncclCommAbort(void* communicator) { return ncclCommDestroy(communicator); }
int ncclGroupStart() { return std::exchange(group.is_open, true) ? invalid_usage : 0; }

int ncclCommInitRank(void** communicator, int /*size*/, Id id, int /*rank*/) {
  return id.bytes.data() == unique ? MPI_Comm_dup(MPI_COMM_WORLD, &mpi(*communicator = new MPI_Comm)) : invalid_usage;
}

int ncclCommSplit(void* all, int color, int key, void** part, void* /*config*/) {
  return MPI_Comm_split(mpi(all), color, key, &mpi(*part = new MPI_Comm));
}

int ncclCommGetAsyncError(void* /*communicator*/, int* status) {
  return *status = doubles::settings().failing == "nccl" ? 6 : 0, 0;
}

int ncclSend(const void* data, std::size_t count, int type, int peer, void* communicator, void* stream) {
  return add(type, stream, [=, on = mpi(communicator)](MPI_Request* request) {
    MPI_Isend(data, static_cast<int>(count), MPI_BYTE, peer, 0, on, request);
  });
}

int ncclRecv(void* data, std::size_t count, int type, int peer, void* communicator, void* stream) {
  return add(type, stream, [=, on = mpi(communicator)](MPI_Request* request) {
    MPI_Irecv(data, static_cast<int>(count), MPI_BYTE, peer, 0, on, request);
  });
}

int ncclGroupEnd() {
  const Group ended = std::exchange(group, {});
  if (ended.stream != nullptr)
    doubles::queue(ended.stream, [starts = ended.starts] {
      std::vector<MPI_Request> requests(starts.size());
      for (std::size_t n = 0; n < starts.size(); ++n) starts[n](&requests[n]);
      MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    });
  return ended.is_open ? 0 : invalid_usage;
}

int ncclAllGather(const void* from, void* to, std::size_t count, int /*type*/, void* communicator, void* stream) {
  doubles::queue(stream, [=, on = mpi(communicator)] {
    MPI_Allgather(from, static_cast<int>(count), MPI_BYTE, to, static_cast<int>(count), MPI_BYTE, on);
  });
  return 0;
}
}

#define CHECK_SIGNATURE(member, symbol, ...) static_assert(std::is_same_v<decltype(symbol), __VA_ARGS__>);
TESSERA_NCCL_SYMBOLS(CHECK_SIGNATURE)
