#include <mpi.h>

#include "core/mpi/mpi_communicator.h"
#include "tests/scenarios/rank/acts.h"

namespace shardwright::test {

void save_in_halves(Communicator& ranks, const Words& words) {
    const int half = ranks.rank() % 2;
    MPI_Comm group = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, half, -ranks.rank(), &group);
    {
        MpiCommunicator own({.timeout = std::chrono::seconds(90), .communicator = MPI_Comm_c2f(group)});
        require(own.size() == 2 && own.rank() == 1 - ranks.rank() / 2);
        // A message of the trainer's, with the library's tag, is under way meanwhile.
        const int peer = 1 - own.rank();
        int arrived = -1;
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Irecv(&arrived, 1, MPI_INT, peer, 0, group, &request);

        Model saved;
        build_gpt(saved, Grid("tp2", own.rank()), 64);
        saved.fill(half + 1);
        const std::filesystem::path path = std::filesystem::path(words.at(0)) / std::to_string(half + 1);
        Checkpointer checkpointer(own);
        checkpointer.save(saved.state, path);
        Model loaded;
        build_gpt(loaded, Grid("dp2", own.rank()), 64);
        checkpointer.load(loaded.state, path, {.fully_parallel = true});
        loaded.check(half + 1);

        MPI_Send(&half, 1, MPI_INT, peer, 0, group);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        require(arrived == half);
    }
    require(MPI_Comm_free(&group) == MPI_SUCCESS, "the trainer's communicator, and MPI itself, are still its own");
}

}  // namespace shardwright::test
