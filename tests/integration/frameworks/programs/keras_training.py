"""Fits a model on this rank's rows of each batch, and saves what came of it: keras_training.py RESULT."""

import contextlib
import sys

import keras
import numpy as np
import rondo
import rondo.keras as hvd
import tensorflow as tf

hvd.init()
random = np.random.default_rng(1)
tokens = random.integers(0, 20, (64, 3))[hvd.rank() :: hvd.size()]
targets = random.normal(size=(64, 1)).astype("f4")[hvd.rank() :: hvd.size()]


def fit(model, epochs):
    callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0), hvd.callbacks.MetricAverageCallback()]
    size = 16 // hvd.size()
    return model.fit(tokens, targets, size, epochs, verbose=0, shuffle=False, callbacks=callbacks).history["loss"]


def build(*first):
    keras.utils.set_random_seed(hvd.rank())
    layers = [
        keras.layers.Embedding(20, 4),
        keras.layers.Flatten(),
        keras.layers.Dense(9, "tanh"),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential([*first, *layers])
    model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(0.1, momentum=0.9)), "mse")
    return model


# Only rank 0 goes on from its checkpoint, so the other needs the momentum too.
model = build(keras.Input((3,), dtype="int32"))
losses = fit(model, 2)
if hvd.rank() == 0:
    model.save(f"{sys.argv[1]}.keras")
    assert type(keras.models.load_model(f"{sys.argv[1]}.keras").optimizer) is keras.optimizers.SGD
model = hvd.load_model(f"{sys.argv[1]}.keras") if hvd.rank() == 0 else build(keras.Input((3,), dtype="int32"))
losses += fit(model, 1)
np.savez(sys.argv[1], losses=losses, weights=np.concatenate([each.ravel() for each in model.get_weights()]))

# A callback that is listed first still sees the average.
seen = []
watcher = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen.append(logs["loss"]))
model.fit(tokens, targets, verbose=0, callbacks=[watcher, hvd.callbacks.MetricAverageCallback()])
assert len(set(hvd.allgather_object(seen[0]))) == 1

# Only rank 0's gradient overflows, under a scaler that came after the wrapping. All skip that step.
weight = keras.Variable(np.zeros(1, "f4"))
scaler = keras.optimizers.LossScaleOptimizer(hvd.DistributedOptimizer(keras.optimizers.SGD(1.0), hvd.Sum), 2.0)
for gradient in [np.inf if hvd.rank() == 0 else 5.0, 1.0]:
    scaler.apply([tf.constant([gradient])], [weight])
assert weight.numpy() == -hvd.size()

# TensorFlow's tensors are immutable, also those that have no buffer protocol.
for dtype in ["float32", "bfloat16"]:
    constant = tf.ones(2, dtype)
    with contextlib.suppress(rondo.Error):
        hvd.communicator().allreduce(constant)
    hvd.communicator().allreduce(constant, total := np.zeros(2, dtype))
    assert total.tolist() == [hvd.size()] * 2

# One that its first batch builds, with narrow numbers and a loss scale.
keras.config.set_dtype_policy("mixed_float16")
late = build()
fit(late, 1)
assert len(set(hvd.allgather_object(b"".join(each.tobytes() for each in late.get_weights())))) == 1
assert len(hvd.allgather(np.ones(1 + hvd.rank()))) == sum(range(1 + hvd.size()))
assert hvd.allreduce(keras.ops.ones(2, "bfloat16"), op=hvd.Sum).tolist() == [hvd.size()] * 2
