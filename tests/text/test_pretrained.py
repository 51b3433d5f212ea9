"""Frozen and fine-tuned encoders. Most run on a real model's first layer, saved as a folder."""

import json
import pickle
import shutil
import time

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import each, quick, reviews
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from skorch.hf import HuggingfacePretrainedTokenizer

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.baselines import CrossEntropyClassifier
from sknondecomp.text import TextEmbedder, TransformerModule
from sknondecomp.text._embedder import PROBE
from sknondecomp.text._frozen import FrozenEncoder

transformers = pytest.importorskip("transformers")
SentenceTransformer = pytest.importorskip("sentence_transformers").SentenceTransformer
try:
    from sentence_transformers.sentence_transformer import modules
except ImportError:  # as in its release 5.0
    from sentence_transformers import models as modules
NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A cat.", "The committee met on Tuesday, and put off its decision once more.", "Hi"]


@pytest.fixture(scope="module")
def real():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        return tokenizer, transformers.AutoModel.from_pretrained(NAME)
    except OSError:
        pytest.skip(f"{NAME} cannot be downloaded")


@pytest.fixture(scope="module")
def folder(real, tmp_path_factory):
    """Cut the model down to the tests' words and one layer."""
    tokenizer, _ = real
    model = transformers.AutoModel.from_pretrained(NAME, num_hidden_layers=1)
    words = {*tokenizer.tokenize(" ".join(reviews(100)[0] + TEXTS))}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    vectors = model.get_input_embeddings().weight[tokenizer.convert_tokens_to_ids(words)].detach()
    model.set_input_embeddings(torch.nn.Embedding.from_pretrained(vectors, freeze=False))
    model.config.vocab_size = len(words)
    model.save_pretrained(path := tmp_path_factory.mktemp("encoder"))
    (path / "vocab.txt").write_text("\n".join(words))
    return str(path)


def states(tokenizer, model, text):
    return model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach().numpy()


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_embeddings_are_each_texts_own_mean_state(real):
    random_state = torch.get_rng_state()
    embedder = TextEmbedder(words=False).fit(TEXTS)
    expected = [unit(states(*real, text).mean(0)) for text in TEXTS]
    np.testing.assert_allclose(embedder.transform(TEXTS), expected, atol=1e-5)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert len(embedder.revision_) == 40
    stored = pickle.dumps(embedder)
    assert len(stored) < 10_000
    np.testing.assert_array_equal(pickle.loads(stored).transform(TEXTS), embedder.transform(TEXTS))


def sentence_model(folder, path, pooling="mean", dense=False, prompt=None, max_seq_length=None):
    body = modules.Transformer(folder, max_seq_length=max_seq_length)
    parts = [body, modules.Pooling(384, pooling_mode=pooling), *[modules.Dense(384, 8)] * dense]
    prompts = {"prompts": {"own": prompt}, "default_prompt_name": "own"} if prompt else {}
    model = SentenceTransformer(modules=parts, device="cpu", **prompts)
    model.save(str(path), create_model_card=False)
    return model


@pytest.mark.parametrize(
    "design",
    [
        {"pooling": "cls"},
        {"pooling": "lasttoken"},
        {"pooling": "max", "dense": True},
        {"prompt": "the film "},
        {"max_seq_length": 5},
    ],
    ids=str,
)
def test_the_embedding_is_the_models_own_and_a_stored_one_stays(design, folder, tmp_path):
    model = sentence_model(folder, tmp_path, **design)
    embedder = TextEmbedder(tmp_path, words=False).fit(TEXTS)
    own = model.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(embedder.transform(TEXTS), own, atol=1e-5)
    if "max_seq_length" in design:
        return

    parts = [
        kind.from_pretrained(folder)
        for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    ]
    tokens = slice(1 if design.get("pooling") == "cls" else None)
    probe, *expected = (unit(states(*parts, text)[tokens].mean(0)) for text in [PROBE, *TEXTS])
    state = embedder.__getstate__() | {"_format": 2}
    state["fields"]["probe"] = probe
    del state["fields"]["is_plain"]
    embedder.__setstate__(state)
    np.testing.assert_allclose(embedder.transform(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "sizes", "limit"),
    [
        ("roberta", {"hidden_size": 12, "num_hidden_layers": 1, "max_position_embeddings": 20}, 18),
        ("xlnet", {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 8}, 62),
    ],
    ids=["roberta", "xlnet"],
)
def test_a_text_is_cut_to_the_encoders_positions(kind, sizes, limit, folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert TextEmbedder(tmp_path, words=False).fit_transform(["cat " * 60]).any()
    module, widths = TransformerModule(tmp_path).eval(), []
    module.encoder.register_forward_hook(lambda _, __, out: widths.append(out[0].shape[1]))
    module(**tokenizer(["cat " * 60], return_tensors="pt"))
    assert widths == [limit]


def test_the_side_of_the_padding_changes_nothing(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    module = TransformerModule(folder).eval()
    left, right = (
        module(**tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt"))
        for side in ("left", "right")
    )
    torch.testing.assert_close(left, right)


def test_empty_missing_and_overlong_texts(folder):
    embedder = TextEmbedder(folder, words=False, max_length=10**6).fit(TEXTS)
    found = embedder.transform(["", None, np.nan, " ", "cat " * 510, "cat " * 5000, "\ud800"])
    assert not found[:4].any()
    np.testing.assert_allclose(found[4], found[5], atol=1e-6)
    assert embedder.transform([]).shape == (0, 384)


def test_words_stand_beside_the_embedding_in_a_column_transformer(folder, capsys):
    frame = pd.DataFrame({"note": ["a cat", "cat!", None], "size": [1, 2, 3]})
    for column in ("note", ["note"]):
        both = make_column_transformer(
            (TextEmbedder(folder, verbose=1), column), remainder="passthrough", sparse_threshold=0
        )
        found = pd.DataFrame(both.fit_transform(frame), columns=both.get_feature_names_out())
        assert found["textembedder__word:cat"].tolist() == pytest.approx([3**-0.5, 3**-0.5, 0])
    assert "Batches" in capsys.readouterr().err


def test_a_search_embeds_each_text_once(folder, monkeypatch):
    seen, run = [], FrozenEncoder._run
    monkeypatch.setattr(
        FrozenEncoder, "_run", lambda self, t, *a: seen.extend(t) or run(self, t, *a)
    )
    texts, y = reviews(60, seed=5)
    pipeline = make_pipeline(TextEmbedder(folder), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [10, 100]}, cv=3).fit(texts, y)
    assert search.best_score_ > 0.85
    assert 50 < len(seen) == len({*seen})


def test_a_missing_or_changed_model_is_an_error(folder, tmp_path):
    shutil.copytree(folder, own := tmp_path / "own")
    embedder = TextEmbedder(own).fit(TEXTS)
    model = transformers.AutoModel.from_pretrained(folder)
    model.get_input_embeddings().weight.data.neg_()
    time.sleep(0.01)
    model.save_pretrained(own)
    with pytest.raises(ValueError, match="not the model that this TextEmbedder was fitted with"):
        embedder.transform(TEXTS)
    shutil.rmtree(own)
    with pytest.raises(ValueError, match="cannot be loaded"):
        embedder.transform(TEXTS)
    assert embedder.set_params(name=folder).transform(TEXTS).shape[0] == 3


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    for load in (TextEmbedder(tmp_path).fit, lambda _: TransformerModule(tmp_path)):
        with pytest.raises(ValueError, match="bring their own code are not run"):
            load(TEXTS)
    assert not (tmp_path / "ran").exists()


def test_padding_changes_nothing_and_is_not_computed(folder):
    module, widths = TransformerModule(folder).eval(), []
    tokens = HuggingfacePretrainedTokenizer(folder).fit_transform(TEXTS * 8)
    module.encoder.register_forward_hook(lambda _, __, out: widths.append(out[0].shape[1]))
    logits = module(**tokens).detach()
    assert widths == sorted({*tokens["attention_mask"].sum(1).tolist()}, reverse=True)
    parts = (
        kind.from_pretrained(folder)
        for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    torch.testing.assert_close(
        logits[3], module.head(torch.tensor(states(*parts, TEXTS[0]).mean(0)))
    )


@each([DAMEClassifier, PluginFClassifier])
def test_fine_tuning_alone_and_in_a_wrapper(kind, folder):
    own = {"module": TransformerModule, "module_params": {"name": folder}, "random_state": 0}
    model = kind(CrossEntropyClassifier(**own)) if kind is PluginFClassifier else kind(**own)
    tokenizer = HuggingfacePretrainedTokenizer(folder, max_length=16)
    pipeline, (texts, y) = make_pipeline(tokenizer, model).fit(*reviews(60)), reviews(50, seed=1)
    assert np.mean(pipeline.predict(texts) == y) > 0.85
    (member,) = getattr(model, "estimator_", model).module_.members
    stored = pickle.dumps(pipeline)
    assert len(stored) < 4.4 * sum(p.numel() for p in member.parameters())
    np.testing.assert_array_equal(
        pickle.loads(stored).predict_proba(texts), pipeline.predict_proba(texts)
    )


def test_auto_does_not_destroy_a_users_own_transformer(folder):
    torch.manual_seed(0)
    module = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokens = HuggingfacePretrainedTokenizer(folder, max_length=16).fit(TEXTS).transform
    texts, y = reviews(240)
    model = DAMEClassifier(module=module, random_state=0).fit(tokens(texts), y)
    before, after = (m.get_input_embeddings().weight for m in (module, *model.module_.members))
    assert 0 < (after - before).abs().max() < 0.01
    assert model.score(tokens(texts), y) > 0.9


def test_ids_alone_name_the_tokenizer(folder):
    model = quick(DAMEClassifier, module=TransformerModule, module_params={"name": folder})
    with pytest.raises(ValueError, match="HuggingfacePretrainedTokenizer"):
        model.fit(np.arange(40).reshape(20, 2) % 9, np.arange(20) % 2)


def test_a_model_with_missing_weights_is_refused(folder, tmp_path):
    shutil.copytree(folder, own := tmp_path / "own")
    config = json.loads((own / "config.json").read_text())
    (own / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    for load in (TextEmbedder(own).fit, lambda _: TransformerModule(own)):
        with pytest.raises(ValueError, match="has no weights for"):
            load(TEXTS)
