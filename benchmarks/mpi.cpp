// Rows to columns of a 64 MiB array with a device on each process, beside the same in plain MPI.

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <tessera/reshard.hpp>
#include <tessera/runtime.hpp>

#include "samples.hpp"

namespace {

using namespace tessera;

constexpr std::int64_t side = 4096;

void compare() {
  const Cluster cluster = Cluster::mpi();
  const std::int64_t ranks = cluster.size();
  if (side % ranks != 0) throw Error("start a number of processes that divides {}", side);
  const std::int64_t part = side / ranks;
  std::vector<float> rows(part * side);
  std::iota(rows.begin(), rows.end(), static_cast<float>(cluster.rank() * part * side));

  // The blocks arrive in the order of the result's rows, so nothing needs unpacking.
  std::vector<float> packed(rows.size());
  std::vector<float> columns(rows.size());
  const auto by_hand = [&] {
    for (std::int64_t row = 0; row < part; ++row) {
      for (std::int64_t peer = 0; peer < ranks; ++peer)
        std::copy_n(&rows[row * side + peer * part], part, &packed[(peer * part + row) * part]);
    }
    const auto count = static_cast<int>(part * part);
    MPI_Alltoall(packed.data(), count, MPI_FLOAT, columns.data(), count, MPI_FLOAT, MPI_COMM_WORLD);
  };

  const Client client = Client::host({.threads = 1, .cluster = cluster});
  const Mesh mesh{{"x", ranks}};
  const ReshardPlan plan = plan_reshard({f32, {side, side}}, mesh.shard("x", whole), mesh.shard(whole, "x"));
  const PreparedReshard reshard = client.prepare(plan);
  const Array from =
      client.make(plan.problem().from(), [&](std::int64_t /*device*/, const Box& /*box*/, const MutableHostView& view) {
        std::copy(rows.begin(), rows.end(), static_cast<float*>(view.data));
      });
  Array to;
  const auto line_up = [] { MPI_Barrier(MPI_COMM_WORLD); };
  const std::vector<double> seconds =
      benchmark::race({line_up, by_hand, line_up, [&] { reshard.execute(from, to).wait(); }}, 41);

  if (!std::equal(columns.begin(), columns.end(), static_cast<const float*>(to.shard_data(cluster.rank()))))
    throw Error("the two results differ");
  if (cluster.rank() == 0)
    fmt::print("on {} processes, packing and MPI_Alltoall take {:.2f} ms and Tessera {:.2f} ms, {:.2f} times as long\n",
               ranks, seconds[1] * 1e3, seconds[3] * 1e3, seconds[3] / seconds[1]);
}

}  // namespace

int main() {
  return benchmark::run([] { return compare(), 0; });
}
