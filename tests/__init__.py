import gc

# By default the collector would walk TensorFlow's many objects again and again.
gc.set_threshold(50_000)
