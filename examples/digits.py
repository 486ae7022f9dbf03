"""Trains a 64-128-10 network on scikit-learn's copy of the UCI handwritten digits (E. Alpaydin and C. Kaynak)."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from gpublas import getDevice, random
from layers import Activation, Adam, CrossEntropy, Linear, Sequential, Trainer, predict

images, labels = load_digits(return_X_y=True)
trainX, testX, trainY, testY = train_test_split(images / 16, labels, random_state=0)

random.seed(0)
net = Sequential([Linear(64, 128), Activation("relu"), Linear(128, 10)])
Trainer(net, CrossEntropy(), Adam(3e-3), batchsize=32).trainFromHost(trainX, trainY, epochs=40)
print(f"device: {getDevice()}, held-out accuracy: {(predict(net, testX).argmax(1) == testY).mean():.1%}")
