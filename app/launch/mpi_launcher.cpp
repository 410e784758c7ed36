#include "app/launch/mpi_launcher.h"

#include "app/launch/launch.h"
#include "app/launch/shared_conversion.h"

namespace shardwright::launch {

const api::Launcher mpi_launcher{require_valid, require_valid, write_shares, run_round_trips, require_fit};

}  // namespace shardwright::launch
