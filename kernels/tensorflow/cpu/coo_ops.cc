// CooSum and its gradient.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/axes.h"
#include "kernels/cpu/group/coordinates.h"
#include "kernels/cpu/sums/coo_sum.h"
#include "kernels/tensorflow/cpu/cpu_op.h"
#include "kernels/tensorflow/readers/coo_reader.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag {
namespace {

class CooSumOp final : public CpuOp {
 public:
  explicit CooSumOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  using Op = at::CooSum;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    TF_ASSIGN_OR_RETURN(const CooInputs inputs, reader_.Read(context));
    const Coordinates coordinates = inputs.coordinates;
    const std::vector<uint64_t> largest = cpu::LargestCoordinates(coordinates, threads);
    if (!FitsShape(coordinates, largest, inputs.shape.data())) {
      return FindBadCoordinate(coordinates, inputs.shape);
    }
    const std::vector<KeyAxis> keys = inputs.KeyAxes(largest);
    const auto groups = cpu::GroupByCoordinates(coordinates, keys, threads);

    const auto kept = static_cast<int64_t>(keys.size());
    if (kept == coordinates.width && groups.count == coordinates.rows && !groups.items.data()) {
      // They are coalesced already.
      context->set_output(Op::kOutputIndices, context->input(Op::kIndices));
    } else {
      TF_ASSIGN_OR_RETURN(const auto indices, inputs.AllocateIndices(context, groups.count, kept));
      cpu::WriteGroupCoordinates(coordinates, keys, groups, indices, threads);
    }
    TF_ASSIGN_OR_RETURN(auto* sums, inputs.AllocateSums(context, groups.count));
    const bool is_read = context->output_required(Op::kGroupOf);  // Only by a gradient.
    TF_ASSIGN_OR_RETURN(auto* group_of,
                        AllocateOutputIf(is_read, context, Op::kGroupOf, {coordinates.rows}));
    if (is_read) cpu::WriteGroupOfEntries(groups, DataOf<int32_t>(*group_of), threads);
    return VisitElementType(sums->dtype(), [&](auto element) {
      using T = decltype(element);
      cpu::CooSum<T>::Forward(RowsOf<const T>(context->input(Op::kValues)), inputs.dense_axes,
                              groups, RowsOf<T>(*sums), threads);
      return absl::OkStatus();
    });
  }

  CooReader reader_;
};

class CooSumGradOp final : public CpuOp {
 public:
  explicit CooSumGradOp(tf::OpKernelConstruction* context) : CpuOp(context), reader_(context) {}

 private:
  using Op = at::CooSumGrad;

  absl::Status Run(tf::OpKernelContext* context, const cpu::Threads& threads) const override {
    return VisitElementType(output_type(Op::kValuesGrad), [&](auto element) {
      using T = decltype(element);
      return reader_.Run<T>(context, [&](const auto&... arguments) {
        return cpu::CooSum<T>::Backward(arguments..., threads);
      });
    });
  }

  CooGradientReader reader_;
};

REGISTER_KERNEL_BUILDER(Name("CooSum").Device(tf::DEVICE_CPU), CooSumOp);
REGISTER_KERNEL_BUILDER(Name("CooSumGrad").Device(tf::DEVICE_CPU), CooSumGradOp);

}  // namespace
}  // namespace tf_embeddingbag
