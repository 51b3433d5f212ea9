"""Shares of sentiment in raw text, and the words that counted, on generated reviews.

Needs the extra `plot`. Writes text_attention.png.
"""

import numpy as np
from sklearn.pipeline import make_pipeline

from sknondecomp import DENIMQuantifier, quantify
from sknondecomp.plotting import AttentionDisplay
from sknondecomp.text import AttentionModule, TextEncoder

rng = np.random.default_rng(0)
FILLER = ["the", "film", "plot", "cast", "was", "and", "rather", "I", "found", "it", "tonight"]
CUES = {"positive": ["great", "lovely", "moving"], "negative": ["awful", "dull", "messy"]}

labels = rng.choice([*CUES], 600, p=[0.7, 0.3])
texts = [" ".join(rng.permutation([*rng.choice(FILLER, 6), rng.choice(CUES[k])])) for k in labels]
model = DENIMQuantifier(
    module=AttentionModule, adjust=None, cv=2, pretrain_epochs=8, lr=0.01, random_state=0
)
pipeline = make_pipeline(TextEncoder(), model).fit(texts, labels)

new = ["I found the plot rather dull tonight", "The cast was lovely, and it cost $5 <b>or $6</b>"]
print(dict(zip(pipeline.classes_.tolist(), quantify(pipeline, new).tolist(), strict=True)))
AttentionDisplay.from_estimator(pipeline, new).figure_.savefig("text_attention.png", dpi=90)
