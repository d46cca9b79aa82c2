"""What the package takes from TensorFlow, Keras and the system. Their private names stay here."""
