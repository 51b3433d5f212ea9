"""Raw text for the network estimators: an encoder and two recurrent modules."""

from sknondecomp.text._attention import attention_weights
from sknondecomp.text._encoder import TextEncoder
from sknondecomp.text._modules import AttentionModule, LSTMModule

__all__ = ["AttentionModule", "LSTMModule", "TextEncoder", "attention_weights"]
