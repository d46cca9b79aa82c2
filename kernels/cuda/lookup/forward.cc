#include "kernels/cuda/lookup/forward.h"

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/core/pooling.h"
#include "kernels/cuda/combine/combine.h"

namespace tf_embeddingbag::cuda {

template <typename T>
Fault Forward<T>::Run(const std::vector<DeviceLookup<T>>& lookups,
                      const std::vector<Pooled<Output<T>>>& outputs, Device& device) {
  std::vector<typename Lookups<T>::Prepared> prepared;
  if (const Fault fault = Lookups<T>::Prepare(lookups, prepared, device)) return fault;

  std::vector<Combination<T>> jobs;
  for (size_t i = 0; i < lookups.size(); ++i) {
    const DeviceLookup<T>& lookup = lookups[i];
    Combination<T> job{lookup.table, prepared[i].bags, lookup.bags.ids, {outputs[i].output.data}};
    job.to.divisors = prepared[i].divisors;
    job.to.argmax = outputs[i].argmax.data;
    job.weights = Lookups<T>::Clipped(lookup, lookup.bags.weights, device);
    job.pooling = lookup.pooling;
    job.reducer = lookup.pooling.combiner == Combiner::kMax ? Reducer::kMax : Reducer::kSum;
    job.layout = lookup.layout;
    jobs.push_back(job);
  }
  Combine<T>::Run(jobs, device);
  return std::nullopt;
}

EB_INSTANTIATE_FOR_CUDA_TYPES(Forward);
template struct Forward<int8_t>;

}  // namespace tf_embeddingbag::cuda
