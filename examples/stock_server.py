"""Serves an export with TensorFlow alone, as TF Serving would, to the process that started it.

A request is a pickle on standard input, of a signature's name and its inputs.
"""

import pickle
import sys

import tensorflow as tf


def main(directory: str) -> None:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def
        assert "tf_embeddingbag" not in sys.modules
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            name, inputs = pickle.load(sys.stdin.buffer)
            feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
            fetches = {key: own.name for key, own in signatures[name].outputs.items()}
            pickle.dump(session.run(fetches, feeds), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
