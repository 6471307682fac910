"""A plain Horovod Keras script, which prints a digest of its weights."""

import hashlib

import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf

hvd.init()
tf.keras.utils.set_random_seed(hvd.rank())
model = tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(300, "tanh"), tf.keras.layers.Dense(1)])
model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD(0.01, momentum=0.9)), "mse")
data = np.random.default_rng(hvd.rank()).normal(size=(160, 8)).astype("f4")
callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0), hvd.callbacks.MetricAverageCallback()]
model.fit(data, data.sum(1), batch_size=8, epochs=2, shuffle=False, verbose=0, callbacks=callbacks)
print(f"weights {hashlib.sha256(b''.join(each.tobytes() for each in model.get_weights())).hexdigest()}\n", end="")
