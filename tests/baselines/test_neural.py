"""The baselines that need torch, on tiny models with random weights."""

from math import exp, log

import numpy as np
import pytest

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Candidate, Kind, Query
from tabagent_cli.evaluation.baselines import tuning
from tabagent_cli.evaluation.baselines.tuned_encoders import (
    Pair,
    TunedDenseRetrieval,
    contrastive_loss,
    false_negatives,
    skip_unread_tokens,
)
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.registry import METHODS
from tests.tickets import ANSWER_TO, DESKS, set_of, tickets

torch, transformers, _, sentence_transformers = (
    pytest.importorskip(module, reason="needs the neural extra")
    for module in ("torch", "transformers", "peft", "sentence_transformers")
)

TUNED = ["dsr-ft", "dsr-ft-masked-synth", "cross-encoder", "ft-slm"]
QUERIES = [Query({"request": f"my {word} is broken"}) for word in ANSWER_TO]
SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[END]"}
WORDS = [*SPECIAL.values(), *"1234,", *ANSWER_TO, *(desk.id for desk in DESKS), "query", "passage"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from tokenizers.pre_tokenizers import Whitespace

    words = Tokenizer(WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="[UNK]"))
    words.pre_tokenizer = Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **SPECIAL)
    size = {"vocab_size": len(WORDS), "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
    size |= {"num_attention_heads": 4, "max_position_embeddings": 96, "initializer_range": 0.1}
    torch.set_num_threads(1)
    torch.manual_seed(0)
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    encoder = transformers.BertModel(transformers.BertConfig(**size, **no_dropout))
    writer = transformers.LlamaForCausalLM(transformers.LlamaConfig(**size | {"num_hidden_layers": 2}))
    folders = {}
    for blocks, name, network in [(("dsr", "cross_encoder"), "e5-tiny", encoder), (("slm",), "writer", writer)]:
        folder = tmp_path_factory.mktemp(name)
        network.save_pretrained(folder)
        tokenizer.chat_template = "{{ messages[0].content }} answer" if network is writer else None
        tokenizer.save_pretrained(folder)
        folders |= dict.fromkeys(blocks, str(folder))
    return folders


@pytest.fixture
def make(models):
    def make(name, seed=0, **changes):
        shared = {"epochs": 1, "learning_rate": 0.003, "batch_size": 12, **changes}
        settings = MethodSettings(**{block: {"model": folder, **shared} for block, folder in models.items()})
        return METHODS[name].make(settings, seed)

    return make


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("name", TUNED)
def test_tuning_learns_each_kind(make, name, kind):
    """From some seeds a random network of one layer stalls at a local optimum, in float32 too."""
    also = ["alarm"] if kind is Kind.MULTI_LABEL else []
    scores = np.array(
        make(name, seed=2, epochs=30 if name.startswith("dsr") else 150)
        .fit(tickets(kind, repeats=1, also=also))
        .score(QUERIES)
    )
    if kind is Kind.MULTI_LABEL:
        assert (scores >= 0.5).tolist() == [[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]]
    else:
        assert scores.argmax(axis=1).tolist() == [1, 2, 3]
    if (name, kind) == ("cross-encoder", Kind.POLICY):
        assert scores[0] == pytest.approx([2, 10, 2, 2], abs=1)


@pytest.mark.parametrize("name", ["dsr-zs", *TUNED])
def test_a_score_depends_on_neither_batch_nor_order_nor_an_earlier_fit(make, name, capfd):
    queries = [*QUERIES, Query({}), Query({"request": "badge " * 500}, ["door"], ["wifi", "door"])]
    method = make(name).fit(tickets())
    together = method.score(queries)
    method.fit(set_of({"context": "", "chosen": []})).score(queries)
    method.fit(tickets())
    for query, scores in zip(queries, together, strict=True):
        assert np.isfinite(scores).all()
        assert method.score([query])[0] == pytest.approx(scores, rel=1e-3)
    assert method.score([queries[-1]._replace(candidates=["door", "wifi"])])[0] == pytest.approx(scores[::-1], rel=1e-3)
    assert method.score([]) == []
    assert capfd.readouterr() == ("", "")


def test_seed_masking_and_synthesis_each_change_the_result(make):
    methods = [make(name, epochs=2) for name in METHODS if name.startswith("dsr-")] + [make("dsr-ft", 1, epochs=2)]
    assert len({method.fit(tickets()).score(QUERIES)[0].tobytes() for method in methods}) == 6


def test_zero_shot_is_the_cosine_that_sentence_transformers_gives(make, models):
    reference = sentence_transformers.SentenceTransformer(models["dsr"])
    texts = ["query: my invoice is broken", *(f"passage: {desk.id}: {desk.description}" for desk in DESKS)]
    query, *passages = reference.encode(texts, normalize_embeddings=True)
    cosines = np.array(passages) @ query
    scores = make("dsr-zs").fit(tickets()).score(QUERIES)[0]
    assert np.log(scores) * 0.05 == pytest.approx(cosines - cosines.max(), abs=1e-5)


def test_masking_hides_the_other_right_answers_of_a_batch():
    pairs = [Pair("a", 5, [5, 6]), Pair("b", 6, [6])]
    hidden = false_negatives(pairs, [5, 6, 7])
    assert hidden == [[False, True, False], [False, False, False]]
    cosines = torch.tensor([[0.1, 0.9, 0.0], [0.0, 0.05, 0.0]])
    assert contrastive_loss(cosines, hidden).item() == pytest.approx((log(1 + exp(-2)) + log(1 + 2 * exp(-1))) / 2)


def test_a_hard_negative_is_the_best_wrong_candidate_on_offer(make, monkeypatch):
    best_first = np.argsort(-make("dsr-zs").fit(tickets()).score(QUERIES)[0]).tolist()
    first, _, *worst = (DESKS[position].id for position in best_first)
    row = {"context": QUERIES[0].context, "chosen": [first]}
    batches = []
    monkeypatch.setattr(TunedDenseRetrieval, "_losses", lambda self, pairs: batches.append(pairs) or [])
    make("dsr-ft-masked").fit(set_of(row, {**row, "candidates": [first, *worst]}, {**row, "candidates": [first]}))
    assert {pair.hard_negative for pair in batches[0]} == {best_first[1], best_first[2], None}


def test_chunks_change_neither_outputs_nor_gradients(models, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["dsr"])
    network = transformers.AutoModel.from_pretrained(models["dsr"]).to(tuning.best_device())
    texts, found = ["door", "wifi network bill", "badge alarm", "door"], []
    for tokens in (100, 3):
        monkeypatch.setattr(tuning, "TOKENS_KEPT", tokens)
        monkeypatch.setitem(tuning.TOKENS_AT_ONCE, tuning.best_device(), tokens)
        outputs = tuning.run_on_texts(lambda inputs: network(**inputs).pooler_output, tokenizer, 32, texts)
        found.append((outputs, *torch.autograd.grad(outputs.sum(), network.get_input_embeddings().weight)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_skipping_unread_tokens_changes_neither_logits_nor_gradients(models):
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(models["cross_encoder"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["cross_encoder"])
    inputs = tokenizer(["door", "wifi network bill"], padding=True, return_tensors="pt")

    def logits_and_gradients():
        logits = classifier(**inputs).logits
        return logits, *torch.autograd.grad(logits.sum(), list(classifier.parameters()))

    before = logits_and_gradients()
    skip_unread_tokens(classifier)
    assert classifier.base_model(**inputs).last_hidden_state.shape[1] == 1
    torch.testing.assert_close(logits_and_gradients(), before, atol=1e-4, rtol=1e-3)


def test_the_cross_encoder_learns_the_same_from_a_batch_in_parts(make, monkeypatch):
    monkeypatch.setattr(tuning, "has_bfloat16", lambda: False)
    monkeypatch.setitem(tuning.LORA, "lora_dropout", 0.0)
    found = []
    for tokens in (10_000, 120):  # All 12 rows at once, then 5, 5 and 2.
        monkeypatch.setitem(tuning.TOKENS_AT_ONCE, tuning.best_device(), tokens)
        found.append(np.array(make("cross-encoder", epochs=3).fit(tickets()).score(QUERIES)))
    assert found[1] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.parametrize("share", [0.05, 0.1, 0.5])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(share):
    layer, ones = torch.nn.Dropout(share), torch.ones(401, 499)
    torch.manual_seed(0)
    dropped = tuning.dropout(layer, ones)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    for part in (dropped.flatten()[start::4] for start in range(4)):
        assert (part == 0).float().mean().item() == pytest.approx(share, abs=0.007)
    assert not tuning.dropout(layer, ones).equal(dropped)
    torch.manual_seed(0)
    assert tuning.dropout(layer, ones).equal(dropped)
    assert tuning.dropout(layer.eval(), ones).equal(ones)


def test_the_frozen_weights_are_exact_again_after_tuning(models):
    network = transformers.AutoModel.from_pretrained(models["dsr"])
    tuning.add_adapters(network)
    before = {name: weights.clone() for name, weights in network.state_dict().items()}
    with tuning.quicker_on_a_cpu(network):
        pass
    torch.testing.assert_close(dict(network.state_dict()), before, atol=0, rtol=0)


def test_balanced_training_still_gives_the_base_rate(make):
    alike = [Candidate(id=f"unknown{number}") for number in range(10)]
    train = set_of({"context": "badge", "chosen": "unknown0"}, candidates=alike)
    assert make("cross-encoder", epochs=80).fit(train).score(QUERIES[1:2])[0] == pytest.approx([0.1] * 10, abs=0.03)


def test_long_descriptions_shrink_and_too_many_names_are_refused(make):
    row = {"context": "badge", "chosen": "c0"}
    wordy = [Candidate(id=f"c{number}", description="door " * 200) for number in range(60)]
    assert len(make("ft-slm").fit(set_of(row, candidates=wordy[:4])).score(QUERIES)[0]) == 4
    with pytest.raises(NotAvailable, match="do not fit into 96 tokens"):
        make("ft-slm").fit(set_of(row, candidates=wordy))


@pytest.mark.parametrize(("name", "block"), [("dsr-ft", "dsr"), ("cross-encoder", "cross_encoder"), ("ft-slm", "slm")])
def test_a_folder_without_a_model_is_not_run(make, name, block, tmp_path):
    with pytest.raises(NotAvailable, match=rf"cannot load .*; set {block}\.model"):
        make(name, model=str(tmp_path)).fit(tickets())
