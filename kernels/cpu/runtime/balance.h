// Shares threads among jobs of unequal size, such as the tables of one lookup.

#ifndef KERNELS_CPU_RUNTIME_BALANCE_H_
#define KERNELS_CPU_RUNTIME_BALANCE_H_

#include <functional>
#include <vector>

#include "kernels/cpu/runtime/threads.h"

namespace tf_embeddingbag::cpu {

// Calls run(job, threads) for every job, several at a time. A job's cost is about the bytes that it
// moves. Most jobs stay on one thread, which spares them every wait between their phases.
void RunBalanced(const std::vector<double>& costs, const Threads& threads,
                 const std::function<void(int job, const Threads& threads)>& run);

}  // namespace tf_embeddingbag::cpu

#endif  // KERNELS_CPU_RUNTIME_BALANCE_H_
