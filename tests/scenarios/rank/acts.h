#pragma once

#include "tests/scenarios/rank/model.h"

/// What the ranks of one launch do. Each throws if something that it can see does not hold.
namespace shardwright::test {

using Words = std::vector<std::string>;

/// FOLDER GRID PADDING SEED FORMAT...: saves a GPT to FOLDER/FORMAT, and fully parallel to FOLDER/FORMAT-parallel.
void save_gpt(Communicator& ranks, const Words& words);
/// FROM TO GRID PADDING STORED_ROWS FORMAT...: loads what `save_gpt` wrote with seed 1, checks it, and saves it again.
void reshard_gpt(Communicator& ranks, const Words& words);
/// PATH GRID: loads into a GPT with other extra state, and prints both lists.
void load_other_spec(Communicator& ranks, const Words& words);
/// FOLDER
void save_async(Communicator& ranks, const Words& words);
/// FOLDER
void fail_on_one_rank(Communicator& ranks, const Words& words);
/// FOLDER: the even and the odd ranks of four are jobs of their own, and save GPTs to FOLDER/1 and FOLDER/2.
void save_in_halves(Communicator& ranks, const Words& words);

/// GRID GRID: reshards a GPT from one to the other, and to a wider padding.
void reshard_live(Communicator& ranks, const Words& words);
/// PATH: four ranks save rows and load columns, each for itself and then fully parallel. For each load and rank it
/// prints the bytes read, by the report and by the kernel.
void count_reads(Communicator& ranks, const Words& words);
/// FOLDER GRID GRID: with a GPU for each rank, saves GPTs of the seeds 1 to 3 to FOLDER/SEED from the first grid, and
/// loads and reshards onto the second.
void work_on_gpus(Communicator& mpi, const Words& words);
/// These need two ranks.
void exchange_much(Communicator& ranks, const Words& words);
void fail_while_exchanging(Communicator& ranks, const Words& words);

/// ROOT FORMAT FSDP TP: step 1 with the model, AdamW's state and metadata.
void save_step(Communicator& ranks, const Words& words);
/// ROOT FORMAT: restores that step in several ways on a 2×2 mesh, and adds one of LoRA parameters alone.
void restore_step(Communicator& ranks, const Words& words);
/// ROOT COPY: restores a step of the real Tunix or Orbax on a 2×2 mesh, and saves what arrived to COPY.
void restore_tunix_step(Communicator& ranks, const Words& words);
void restore_old_step(Communicator& ranks, const Words& words);
/// ROOT VICTIM sync|async: saves step 1, and kills the rank VICTIM while step 2 is written.
void die_while_saving(Communicator& ranks, const Words& words);
/// ROOT: restores step 1, and saves step 3.
void recover(Communicator& ranks, const Words& words);

}  // namespace shardwright::test
