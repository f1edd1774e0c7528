"""Train the example checkpoint: a small convolutional network that reads 8x8 handwritten digits.

    pip install mxnet==1.9.1 "numpy<1.24" scikit-learn
    python train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0). Pixels are scaled from 0..16 to 0..1.
"""

from pathlib import Path

import mxnet as mx
import numpy as np
from sklearn.datasets import load_digits

EPOCHS = 20
BATCH_SIZE = 50
HELD_OUT = 300


def network():
    layer = mx.sym.Variable("data")
    for index, filters in enumerate((8, 16), start=1):
        layer = mx.sym.Convolution(layer, kernel=(3, 3), pad=(1, 1), num_filter=filters, name=f"conv{index}")
        layer = mx.sym.BatchNorm(layer, name=f"bn{index}")
        layer = mx.sym.Activation(layer, act_type="relu", name=f"relu{index}")
        layer = mx.sym.Pooling(layer, kernel=(2, 2), stride=(2, 2), pool_type="max", name=f"pool{index}")
    layer = mx.sym.FullyConnected(layer, num_hidden=32, name="fc1")
    layer = mx.sym.Activation(layer, act_type="relu", name="relu3")
    layer = mx.sym.Dropout(layer, p=0.2, name="dropout")
    layer = mx.sym.FullyConnected(layer, num_hidden=10, name="fc2")
    return mx.sym.SoftmaxOutput(layer, name="softmax")


def main():
    mx.random.seed(0)
    np.random.seed(0)
    digits = load_digits()
    order = np.random.permutation(len(digits.target))
    images, labels = digits.images[order, None].astype("float32") / 16, digits.target[order]
    training = mx.io.NDArrayIter(images[HELD_OUT:], labels[HELD_OUT:], BATCH_SIZE, shuffle=True)
    held_out = mx.io.NDArrayIter(images[:HELD_OUT], labels[:HELD_OUT], BATCH_SIZE)

    module = mx.mod.Module(network())
    module.fit(
        training,
        num_epoch=EPOCHS,
        initializer=mx.init.Xavier(),
        optimizer="adam",
        optimizer_params={"learning_rate": 0.005},
    )
    module.save_checkpoint(str(Path(__file__).with_name("digits")), EPOCHS)
    [(_, accuracy)] = module.score(held_out, "acc")
    print(f"Accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
