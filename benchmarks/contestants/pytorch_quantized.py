"""FBGEMM's quantized kernels, through PyTorch's ops and through its own module."""

import torch

from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import to_numpy
from benchmarks.workloads import Arrays, QuantizedWorkload


def prepare(name: str, workload: QuantizedWorkload, job: str, arrays: Arrays) -> Runner:
    # Both run best on 32-bit ids.
    ids, offsets = (torch.tensor(arrays[key], dtype=torch.int32) for key in ("ids", "splits"))
    table = torch.from_numpy(arrays["table"])
    if name == contestants.FBGEMM:
        return _prepare_fbgemm(workload, table, ids, offsets)
    prefix = "embedding_bag_byte" if workload.bits == 8 else "embedding_bag_4bit"
    packed = getattr(torch.ops.quantized, f"{prefix}_prepack")(table.float())
    lookup = getattr(torch.ops.quantized, f"{prefix}_rowwise_offsets")
    return Runner(
        lambda: [lookup(packed, ids, offsets, include_last_offset=True)],
        to_numpy,
        table_bytes=packed.numel(),
    )


def _prepare_fbgemm(
    workload: QuantizedWorkload, table: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor
) -> Runner:
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe

    kind = tbe.SparseType.INT8 if workload.bits == 8 else tbe.SparseType.INT4
    module = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", workload.rows, workload.width, kind, tbe.EmbeddingLocation.HOST)],
        device="cpu",
        output_dtype=tbe.SparseType.FP32,
    )
    module.initialize_weights()
    # The table's values are their own codes, with a scale of 1 and a bias of 0.
    codes = table if workload.bits == 8 else table[:, 0::2] | table[:, 1::2] << 4
    scale_and_bias = torch.tensor([[1, 0]], dtype=torch.float16).view(torch.uint8)
    module.assign_embedding_weights([(codes, scale_and_bias)])
    return Runner(lambda: [module(ids, offsets)], to_numpy, table_bytes=module.weights_host.numel())
