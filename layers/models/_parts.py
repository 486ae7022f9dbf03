"""The classes of our models that `saveModel` may name. Files keep these names and the attributes, so both must stay."""

from layers.models._bert import BertTrunk
from layers.models._gpt import GPT, GPTTrunk
from layers.models._heads import AnswerStarts, FirstToken, ImageModel, LastTokenClassifier, TextModel
from layers.models._language import LanguageModel
from layers.models._llama import LlamaTrunk
from layers.models._resnet import ResidualBlock, ResNet, ResNetTrunk
from layers.models._vit import ViTTrunk

PARTS = (
    *(BertTrunk, GPTTrunk, LlamaTrunk, ResNetTrunk, ViTTrunk, ResidualBlock),
    *(GPT, ResNet, ImageModel, TextModel, LanguageModel, LastTokenClassifier, FirstToken, AnswerStarts),
)
