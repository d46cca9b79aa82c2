// CooSum and its gradient.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/axes.h"
#include "kernels/cuda/group/coordinates.h"
#include "kernels/cuda/sums/coo_sum.h"
#include "kernels/tensorflow/gpu/gpu_op.h"
#include "kernels/tensorflow/readers/coo_reader.h"
#include "ops/positions.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/statusor.h"

namespace tf_embeddingbag::gpu {
namespace {

class CooSumOp final : public GpuOp {
 public:
  explicit CooSumOp(tf::OpKernelConstruction* context) : GpuOp(context), reader_(context) {}

 private:
  using Op = at::CooSum;

  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    TF_ASSIGN_OR_RETURN(const CooInputs inputs, reader_.Read(context));
    const Coordinates coordinates = inputs.coordinates;
    const std::vector<uint64_t> largest = cuda::LargestCoordinates(coordinates, device);
    if (!FitsShape(coordinates, largest, inputs.shape.data())) {
      const tf::Tensor indices = device.OnHost(context->input(Op::kIndices));
      return FindBadCoordinate(CooReader::CoordinatesOf(indices), inputs.shape);
    }
    const std::vector<KeyAxis> keys = inputs.KeyAxes(largest);
    TF_ASSIGN_OR_RETURN(auto* group_of, AllocateOutput(context, Op::kGroupOf, {coordinates.rows}));
    const auto groups =
        cuda::GroupByCoordinates(coordinates, keys, DataOf<int32_t>(*group_of), device);

    TF_ASSIGN_OR_RETURN(const auto indices,
                        inputs.AllocateIndices(context, groups.count(), keys.size()));
    cuda::WriteGroupCoordinates(coordinates, keys, groups, indices, device);
    TF_ASSIGN_OR_RETURN(auto* sums, inputs.AllocateSums(context, groups.count()));
    return VisitElementType(sums->dtype(), [&](auto element) {
      using T = decltype(element);
      cuda::CooSum<T>::Forward(RowsOf<const T>(context->input(Op::kValues)), inputs.dense_axes,
                               groups, RowsOf<T>(*sums), device);
      return absl::OkStatus();
    });
  }

  CooReader reader_;
};

class CooSumGradOp final : public GpuOp {
 public:
  explicit CooSumGradOp(tf::OpKernelConstruction* context) : GpuOp(context), reader_(context) {}

 private:
  using Op = at::CooSumGrad;

  absl::Status Run(tf::OpKernelContext* context, Device& device) const override {
    return VisitElementType(output_type(Op::kValuesGrad), [&](auto element) {
      using T = decltype(element);
      return reader_.Run<T>(context, [&](const auto&... arguments) {
        return cuda::CooSum<T>::Backward(arguments..., device);
      });
    });
  }

  CooGradientReader reader_;
};

EB_REGISTER_GPU_KERNEL("CooSum", CooSumOp, .HostMemory("dense_shape"));
EB_REGISTER_GPU_KERNEL("CooSumGrad", CooSumGradOp, .HostMemory("values_shape"));

}  // namespace
}  // namespace tf_embeddingbag::gpu
