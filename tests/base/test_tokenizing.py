import random

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tabagent_cli.base.tokenizing import TextTokenizer


def test_a_unigram_model_gives_the_ids_that_the_library_gives(tmp_path):
    rng, special = random.Random(0), ["<s>", "</s>", "<unk>"]
    pieces = sorted({"".join(rng.choices("▁ab中", k=rng.randint(1, 4))) for _ in range(60)} | {"xa"})
    # Whole numbers as scores, so that many splits tie.
    vocabulary = [(name, 0.0) for name in special] + [(piece, -float(rng.randint(2, 6))) for piece in pieces]
    library = Tokenizer(models.Unigram(vocabulary, unk_id=2))
    library.add_special_tokens(special)
    library.normalizer = normalizers.NFKC()
    library.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    library.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    library.save(str(tmp_path / "tokenizer.json"))

    ours = TextTokenizer(tmp_path / "tokenizer.json")
    for _ in range(500):
        text = "".join(rng.choices([*"aabb中x \n🙂\uff41", "</s>"], k=rng.randrange(30)))
        assert [ours.opening, *ours.ids(text), ours.closing] == library.encode(text).ids
