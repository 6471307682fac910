"""Horovod on ResNet-50 with random weights. It knows nothing of rondo."""

import horovod.tensorflow.keras as hvd
import tensorflow as tf
from horovod.tensorflow import grouped_allreduce
from timing import print_result, time_interleaved


def barrier() -> None:
    hvd.allreduce(0.0)


hvd.init()
model = tf.keras.applications.ResNet50(weights=None)
model.compile(hvd.DistributedOptimizer(tf.keras.optimizers.legacy.SGD(1e-4)), "mse")
gradients = [tf.ones_like(each) for each in model.trainable_weights]
reduce_all = tf.function(lambda: grouped_allreduce(gradients, op=hvd.Sum, name="gradients"))
print_result(hvd.rank(), "ResNet-50's gradients", time_interleaved(15, barrier, time=reduce_all))
images, labels = tf.random.normal((2, 224, 224, 3)), tf.zeros((2, 1000))
print_result(
    hvd.rank(),
    "ResNet-50's whole step",
    time_interleaved(5, barrier, time=lambda: model.train_on_batch(images, labels)),
)
