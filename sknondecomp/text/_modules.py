"""The LSTM and attention models of Sanyal et al. (2018)."""

import torch
from torch import Tensor, nn

from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_option
from sknondecomp.text._encoder import PADDING, UNKNOWN

BUCKET_ROWS = 32


class Recurrent(nn.Module):
    """Embeddings under one LSTM layer, and a head."""

    def __init__(
        self,
        vocab_size: int,
        n_outputs: int = 1,
        *,
        embedding_size: int = 64,
        hidden_size: int = 64,
        dropout: float = 0.5,
        word_dropout: float = 0.2,
    ) -> None:
        super().__init__()
        self.word_dropout = word_dropout
        self.embedding = nn.Embedding(
            max(vocab_size, UNKNOWN + 1), embedding_size, padding_idx=PADDING
        )
        # Small, so that a rare word says what was learnt of it and not how it was drawn.
        self.embedding.weight.data.mul_(0.02)
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(embedding_size, hidden_size, batch_first=True)
        # An open forget gate lets early words reach the last state from the start.
        self.lstm.get_parameter("bias_ih_l0").data[hidden_size : 2 * hidden_size] = 2
        self.head = nn.Linear(hidden_size, n_outputs)

    def _states(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the state at each token, the state at the last one, and flags of tokens."""
        if ids.is_floating_point() or ids.ndim != 2:
            raise ValueError("The module takes rows of token ids. Put TextEncoder before it.")
        position = torch.arange(1, ids.shape[1] + 1, device=ids.device)
        lengths = ((ids != PADDING) * position).amax(1).clamp(min=1)
        ids = ids[:, : int(lengths.max())]
        unknown = ids >= self.embedding.num_embeddings
        if self.training:
            unknown |= torch.rand(ids.shape, device=ids.device) < self.word_dropout
        words = self.dropout(self.embedding(ids.masked_fill(unknown, UNKNOWN)))
        # Rows of like length run together, so next to no time goes into padding. Packed
        # sequences would leave none, but miss the fused CPU kernel and are far slower.
        order = lengths.argsort()
        states = []
        for rows in order.split(max(BUCKET_ROWS, len(order) // 8)):
            longest = int(lengths[rows[-1]])
            states.append(
                nn.functional.pad(
                    self.lstm(words[rows, :longest])[0], (0, 0, 0, ids.shape[1] - longest)
                )
            )
        each = torch.cat(states).index_select(0, order.argsort())
        last = each[torch.arange(len(ids), device=ids.device), lengths - 1]
        return each, last, position[: ids.shape[1]] <= lengths[:, None]


@stored_as("sknondecomp.text")
class LSTMModule(Recurrent):
    """An LSTM that classifies a text from its state at the last real token.

    Parameters
    ----------
    vocab_size, n_outputs : int
        The number of ids and of logits; an estimator passes both.
    embedding_size, hidden_size : int, default=64
        The sizes of the word vectors and of the state.
    dropout : float, default=0.5
        The dropout rate on the word embeddings and on the vector that summarises the text.
    word_dropout : float, default=0.2
        The fraction of words that are replaced by the unknown word in training.
    """

    def forward(self, ids: Tensor) -> Tensor:
        """Return logits for rows of token ids that are padded with 0."""
        return self.head(self.dropout(self._states(ids)[1]))


@stored_as("sknondecomp.text")
class AttentionModule(Recurrent):
    """An LSTM whose states are averaged by attention, which shows the words that counted.

    One decoder step from the last state gives a query d. The weights are the softmax of each
    real token's score, and the head sees tanh(W' [weighted mean of v_t; d]).

    Parameters
    ----------
    vocab_size, n_outputs : int
        The number of ids and of logits; an estimator passes both.
    embedding_size, hidden_size : int, default=64
        The sizes of the word vectors and of the states.
    dropout : float, default=0.5
        The dropout rate on the word embeddings and on the vector that summarises the text.
    word_dropout : float, default=0.2
        The fraction of words that are replaced by the unknown word in training.
    attend_to : {"changes", "states"}, default="changes"
        The vectors v_t that are averaged. "changes" uses the change that token t made to the LSTM's
        state. "states" uses the state itself, as published. A state recalls the words before it, so
        attention to states drifts to the end of the text and explains little.
    score : {"bilinear", "feed-forward"}, default="bilinear"
        A token's score: v_t . W d, or u . tanh(U v_t + W d) as published.

    Notes
    -----
    By default, the module attends to the change that each word makes to the LSTM's state, and it
    uses bilinear attention scores. The paper attends to the states themselves. A state remembers
    all the words before it, so that attention drifts to the end of the text and explains little.
    For the published form, pass `module_params={"attend_to": "states", "score": "feed-forward"}`.
    """

    def __init__(
        self,
        vocab_size: int,
        n_outputs: int = 1,
        *,
        embedding_size: int = 64,
        hidden_size: int = 64,
        dropout: float = 0.5,
        word_dropout: float = 0.2,
        attend_to: str = "changes",
        score: str = "bilinear",
    ) -> None:
        check_option("score", score, ("bilinear", "feed-forward"))
        check_option("attend_to", attend_to, ("changes", "states"))
        super().__init__(
            vocab_size,
            n_outputs,
            embedding_size=embedding_size,
            hidden_size=hidden_size,
            dropout=dropout,
            word_dropout=word_dropout,
        )
        self.attend_to = attend_to
        self.decoder = nn.GRUCell(1, hidden_size)
        self.align = nn.Linear(hidden_size, hidden_size, bias=False)
        self.combine = nn.Linear(2 * hidden_size, hidden_size)
        if score == "feed-forward":
            self.keys = nn.Linear(hidden_size, hidden_size)
            self.energy = nn.Linear(hidden_size, 1, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        """Return logits for rows of token ids that are padded with 0."""
        return self.head(self.dropout(self._attend(ids)[0]))

    def attention(self, ids: Tensor) -> Tensor:
        """Return each token's weight, in the shape of `ids`; rows sum to 1."""
        weights = self._attend(ids)[1]
        return nn.functional.pad(weights, (0, ids.shape[1] - weights.shape[1]))

    def _attend(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        states, last, is_token = self._states(ids)
        if self.attend_to == "changes":
            states = states.diff(dim=1, prepend=torch.zeros_like(states[:, :1]))
        query = self.decoder(last.new_ones(len(last), 1), last)
        aligned = self.align(query)[:, None]
        if hasattr(self, "energy"):
            scores = self.energy((self.keys(states) + aligned).tanh())[..., 0]
        else:
            scores = (states * aligned).sum(2)
        weights = scores.masked_fill(~is_token, -torch.inf).softmax(1)
        context = (weights[..., None] * states).sum(1)
        return self.combine(torch.cat([context, query], 1)).tanh(), weights
