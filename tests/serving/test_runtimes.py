"""An export of a trained model, from C and in LiteRT. For ONNX, see test_onnx.py."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorflow.python.tools import saved_model_utils

import tf_embeddingbag as eb
from tests.support.serving import EVERY_ID, in_litert, make_ranker, train

pytestmark = [pytest.mark.picks_devices, pytest.mark.every_version]


@pytest.fixture(scope="module")
def model():
    train(model := make_ranker(), np.random.default_rng(0))
    return model


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    program, libraries = tmp_path_factory.mktemp("c") / "client", tf.sysconfig.get_lib()
    source = ["-Wall", f"-I{tf.sysconfig.get_include()}", Path(__file__).with_name("client.c")]
    linked = [f"{libraries}/libtensorflow_{name}.so.2" for name in ("cc", "framework")]
    subprocess.run(["cc", "-o", program, *source, *linked, f"-Wl,-rpath,{libraries}"], check=True)
    return program


@pytest.mark.parametrize("portable", [True, False])
def test_a_c_program_matches_predict(model, client, portable, tmp_path):
    eb.export(model, tmp_path, portable=portable)
    graph = saved_model_utils.get_meta_graph_def(str(tmp_path), "serve")
    signature = graph.signature_def["serving_default"]
    tensors = (signature.inputs["ids"], signature.outputs["output_0"])
    command = [client, tmp_path, *(each.name.removesuffix(":0") for each in tensors)]
    command += [] if portable else [Path(eb.__file__).parent / "lib/libtf_embeddingbag.so"]
    request = "\n".join(map(str, EVERY_ID.flat))
    answer = subprocess.run(command, input=request, capture_output=True, text=True)
    assert answer.returncode == 0, answer.stderr[-2000:]
    expected = model.predict(EVERY_ID, verbose=0).ravel()
    assert_allclose(np.float32(answer.stdout.split()), expected, atol=1e-6)


def test_litert_matches_predict(model, tmp_path):
    eb.export(model, tmp_path)
    assert_allclose(
        in_litert(tmp_path, ids=EVERY_ID), model.predict(EVERY_ID, verbose=0), atol=1e-6
    )
