"""Hand-written layers, costs and optimizers on gpublas.

Every `.grad` is the descent direction, −∂loss/∂x, and updates add it: the opposite sign to PyTorch's.

In shapes, B is the batch size, T the number of time steps and C the number of channels, which are also called maps.
"(size)" is the shape of a vector, and "…" stands for any further axes. U(±a) is the uniform distribution from −a to a,
and N(0, v) the normal distribution with variance v.
"""

from gpublas.nn import KVCache
from layers._containers.composite import Composite, stopGradient
from layers._containers.graph import Graph
from layers._containers.loops import Scan, WhileLoop
from layers._containers.node import Node
from layers._containers.parallel import Parallel
from layers._containers.sequential import Sequential
from layers._core.checks import ModuleError
from layers._core.inference import inference
from layers._core.module import Module
from layers._core.variable import Buffer, GradReq, Variable
from layers._costs.cost import Cost
from layers._costs.crossentropy import CrossEntropy, KLDivergence
from layers._costs.ctc import CTC
from layers._costs.loss import Loss
from layers._costs.pointwise import BCE, MSE, Abs, Hinge, SmoothL1
from layers._export import exportONNX
from layers._gradcheck import gradCheck
from layers._lora import addLoRA, loadLoRA, mergeLoRA, saveLoRA
from layers._modelfile import loadModel, saveModel
from layers._modules.activation import Activation, ActivationKind, PRelu
from layers._modules.arithmetic import Add, MatMul, Mul
from layers._modules.attention import Attention
from layers._modules.batchnorm import BatchNorm
from layers._modules.convolution import Conv1D, Conv2D, Conv3D, Deconv1D, Deconv2D
from layers._modules.dropout import Dropout, Dropout2D
from layers._modules.embedder import Embedder
from layers._modules.grouplinear import GroupLinear, GroupMode
from layers._modules.groupnorm import GroupNorm
from layers._modules.instancenorm import InstanceNorm2D
from layers._modules.joining import Concat, Replicate, Split, Tile
from layers._modules.layernorm import LayerNorm, RMSNorm
from layers._modules.linear import Linear
from layers._modules.localnorms import LCN, LRN, CrossMapLRN, MapLRN, SubtractMean
from layers._modules.penalty import Penalty, PenaltyMode
from layers._modules.pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from layers._modules.rbm import RBM
from layers._modules.resampling import Pad, Upsample2D
from layers._modules.rnn import RNN, RNNDirection, RNNLayout, RNNMode
from layers._modules.shaping import Flatten, Identity, Reshape, Transpose
from layers._modules.softmax import SoftMax
from layers._modules.straightthrough import StraightThrough
from layers._modules.transformer import TransformerBlock
from layers._modules.weights import InitScheme
from layers._optimizers.average import WeightAverage
from layers._optimizers.distributed import DistributedOptimizer
from layers._optimizers.muon import Muon
from layers._optimizers.optimizer import Optimizer
from layers._optimizers.rules import SGD, AdaDelta, AdaGrad, Adam, AdamW, MomentumSGD, NesterovSGD, RMSProp
from layers._optimizers.schedules import cosineSchedule, stepSchedule, warmUpSchedule
from layers._predictor import Predictor
from layers._storage.checkpoint import loadCheckpoint, saveCheckpoint
from layers._training.evaluation import Validator, predict
from layers._training.trainer import Trainer

__all__ = [
    "BCE",
    "CTC",
    "LCN",
    "LRN",
    "MSE",
    "RBM",
    "RNN",
    "SGD",
    "Abs",
    "Activation",
    "ActivationKind",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Add",
    "Attention",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "Buffer",
    "Composite",
    "Concat",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "Cost",
    "CrossEntropy",
    "CrossMapLRN",
    "Deconv1D",
    "Deconv2D",
    "DistributedOptimizer",
    "Dropout",
    "Dropout2D",
    "Embedder",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GradReq",
    "Graph",
    "GroupLinear",
    "GroupMode",
    "GroupNorm",
    "Hinge",
    "Identity",
    "InitScheme",
    "InstanceNorm2D",
    "KLDivergence",
    "KVCache",
    "LayerNorm",
    "Linear",
    "Loss",
    "MapLRN",
    "MatMul",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "Module",
    "ModuleError",
    "MomentumSGD",
    "Mul",
    "Muon",
    "NesterovSGD",
    "Node",
    "Optimizer",
    "PRelu",
    "Pad",
    "Parallel",
    "Penalty",
    "PenaltyMode",
    "Predictor",
    "RMSNorm",
    "RMSProp",
    "RNNDirection",
    "RNNLayout",
    "RNNMode",
    "Replicate",
    "Reshape",
    "Scan",
    "Sequential",
    "SmoothL1",
    "SoftMax",
    "Split",
    "StraightThrough",
    "SubtractMean",
    "Tile",
    "Trainer",
    "TransformerBlock",
    "Transpose",
    "Upsample2D",
    "Validator",
    "Variable",
    "WeightAverage",
    "WhileLoop",
    "addLoRA",
    "cosineSchedule",
    "exportONNX",
    "gradCheck",
    "inference",
    "loadCheckpoint",
    "loadLoRA",
    "loadModel",
    "mergeLoRA",
    "predict",
    "saveCheckpoint",
    "saveLoRA",
    "saveModel",
    "stepSchedule",
    "stopGradient",
    "warmUpSchedule",
]
