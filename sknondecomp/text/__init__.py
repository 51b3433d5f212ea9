"""Raw text: pretrained encoders, frozen or fine-tuned, and LSTMs that are trained from scratch."""

from sknondecomp.text._attention import attention_weights
from sknondecomp.text._embedder import TextEmbedder
from sknondecomp.text._encoder import TextEncoder
from sknondecomp.text._modules import AttentionModule, LSTMModule
from sknondecomp.text._transformer import TransformerModule

__all__ = [
    "AttentionModule",
    "LSTMModule",
    "TextEmbedder",
    "TextEncoder",
    "TransformerModule",
    "attention_weights",
]
