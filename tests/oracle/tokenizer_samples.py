"""Awkward text, and small tokenizers that between them use every part that bitfurl runs."""

import json
import random
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

PROSE = "The quick brown fox doesn't jump; it's THEY'LL we'Ve I'd the other thing, and then there were 1234567 of them."
SCRIPTS = "naïve Straße İstanbul ΟΔΟΣ привет שָׁלוֹם مَرْحَبًا हिन्दी ภาษาไทย 你好，世界。 こんにちはカタカナ 한국어 ǅ ſ 'ſ"
SYMBOLS = "ﬁ ² ½ Ⅷ ٣٤٥ １２ Ⓐ Å ﷺ ▁ ▁▁x Ġ <0x41> 3.14159 0x7fff $9,999 a_b --- ... ?! «a» https://a.example/b?c=d"
FRAGMENTS = [
    *f"{PROSE} {SCRIPTS} {SYMBOLS}".split(),
    *["😀", "👩\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "👍🏽", "\U0010ffff", "\ue000", "\ufffd", "\ufeff", "\xad"],
    *["e\u0301", "a\u0301\u0323\u0328", "\u0301", "\u1112\u1161\u11ab", "가\u11a7", "\u0958", "\u0344", "\u0f73"],
    *["for (int i = 0; i < n; i++) {\n\t\tx[i] += 1;\r\n}", "def f(x):\n    return x**2\n\n\n", '{"a": [1, null]}'],
    *[" ", "  ", "       ", "\t", "\n", "\n\n", " \n ", "\r\n", "\r", "\v", "\f", "\0", "\x1c", "\x7f", "\x85", "\xa0"],
    *["\u180e", " \u180e ", "\u1680", "\u2003", "\u200b", "\u2028", "\u202f", "\u3000"],
]

# Blocks that Unicode has not changed in a way that matters since version 9.
BLOCKS = [(0, 0x52F), (0x900, 0x97F), (0x1100, 0x11FF), (0x1E00, 0x209C), (0x3000, 0x30FF), (0x4E00, 0x9FA5)]
BLOCKS += [(0xAC00, 0xD7A3), (0xFF00, 0xFFEE), (0x1F300, 0x1F64F)]


def mixed_text(rng: random.Random, pieces: int, extra: list[str]) -> str:
    """Fragments, strings from `extra` and random characters, with and without spaces between."""
    out = []
    for _ in range(pieces):
        kind = rng.random()
        if kind < 0.1:
            low, high = rng.choice(BLOCKS)
            out += [chr(rng.randint(low, high)) for _ in range(rng.randint(1, 4))]
        else:
            out.append(rng.choice(extra if extra and kind < 0.25 else FRAGMENTS))
        out.append(rng.choice(["", " "]))
    return "".join(out)


def part(kind: str, **fields: Any) -> Json:
    return {"type": kind, **fields}


def byte_level(prefix: bool = False, regex: bool = False) -> Json:
    return part("ByteLevel", add_prefix_space=prefix, trim_offsets=False, use_regex=regex)


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return part("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(text: str, content: str, kind: str = "String") -> Json:
    return part("Replace", pattern={kind: text}, content=content)


def words(*steps: Json) -> Json:
    return {"pre_tokenizer": part("Sequence", pretokenizers=steps)}


def normalize(*steps: Json) -> Json:
    return {"normalizer": part("Sequence", normalizers=steps)}


def metaspace(scheme: str, splits: bool) -> Json:
    step = part("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)
    return {"normalizer": None, "pre_tokenizer": step, "decoder": step}


def added(content: str, *flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


ADDED = [
    added("<s>", "special"),
    added("</s>", "special"),
    added("<l>", "lstrip"),
    added("<r>", "rstrip", "special"),
    added("<r>>"),
    added("<both>", "lstrip", "rstrip"),
    added("fox", "single_word"),
    added("Other thing", "normalized"),
    added("<n>", "normalized", "special"),
    added("\n\n"),
    added("é Ġ"),
]
ADDED_TEXTS = [token["content"] for token in ADDED]


def train(splitter: Any, alphabet: list[str], first_tokens: list[str]) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(
        vocab_size=480, initial_alphabet=alphabet, special_tokens=first_tokens, show_progress=False
    )
    rng = random.Random(0)
    common = [fragment for fragment in FRAGMENTS if fragment.isascii()] + ["привет", "你好"]
    tokenizer.train_from_iterator([" ".join(rng.choices(common, k=4)) for _ in range(3000)], trainer)
    model: Json = json.loads(tokenizer.to_str())["model"]
    return model


def bases() -> dict[str, Json]:
    """A byte-level tokenizer and a SentencePiece-style one."""
    byte_words = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    byte_model = train(byte_words, pre_tokenizers.ByteLevel.alphabet(), ["<s>", "</s>"])
    byte_model["merges"] = [" ".join(pair) for pair in byte_model["merges"]]
    byte_model["vocab"]["Ġjump"] = byte_model["vocab"].get("Ġjump", len(byte_model["vocab"]))
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256) if byte != 0xF4]
    piece_model = train(pre_tokenizers.Metaspace(split=False), [], ["<s>", "</s>", "<unk>", *byte_tokens])
    piece_model |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    single.append({"SpecialToken": {"id": "end", "type_id": 0}})
    specials = {
        "<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]},
        "end": {"id": "end", "ids": [1, 1], "tokens": ["</s>", "</s>"]},
    }
    template = part("TemplateProcessing", single=single, pair=single, special_tokens=specials)
    unpiece = [replace("▁", " "), part("ByteFallback"), part("Fuse"), part("Strip", content=" ", start=1, stop=0)]
    return {
        "bytes": {
            "added_tokens": ADDED,
            "pre_tokenizer": byte_level(regex=True),
            "post_processor": part("Sequence", processors=[byte_level(), template]),
            "decoder": byte_level(),
            "model": byte_model,
        },
        "pieces": {
            "added_tokens": ADDED,
            **normalize(part("Prepend", prepend="▁"), replace(" ", "▁")),
            "post_processor": template,
            "decoder": part("Sequence", decoders=unpiece),
            "model": piece_model,
        },
    }


def variants() -> dict[str, tuple[str, Json]]:
    """By name: a base, and the parts that replace its own. A "model" only changes the fields that it names."""
    on_bytes: dict[str, Json] = {
        "byte level": {},
        "prefix space": words(part("Digits", individual_digits=False), byte_level(True, True)),
        "single digits": words(part("Digits", individual_digits=True), byte_level()),
        "cuts after spelling": words(part("Punctuation", behavior="Contiguous"), byte_level(), split("[0-9]{3}")),
        "white space": words(part("WhitespaceSplit"), byte_level()),
        "ignore merges": {"model": {"ignore_merges": True}},
        "regex": words(split(r"(?i:'s|'ll)|\p{Lu}?[\p{Ll}\p{M}]+|\d{1,3}|[^\S\n]+$|^\s|[\u4e00-\u9fa5]"), byte_level()),
        "empty matches": words(split(r"(?=t)|\s*", "MergedWithNext"), byte_level(True)),
        "lowercase": normalize(part("NFD"), part("StripAccents"), part("Lowercase")),
        "dotted lowercase": normalize(part("Lowercase")),
        "strip": normalize(part("Strip", strip_left=True, strip_right=True), replace(r"\s{2,}", "_", "Regex")),
        "roberta": {"post_processor": part("RobertaProcessing", cls=["<s>", 0], sep=["</s>", 1])},
        "no decoder": {"decoder": None, "post_processor": None},
    }
    on_bytes |= {form: {"normalizer": part(form)} for form in ["NFC", "NFD", "NFKC", "NFKD"]}
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        on_bytes[behavior] = words(split(r"[\se]", behavior), byte_level(True))
        on_bytes[f"{behavior} inverted"] = words(split(r"[\se]", behavior, True), byte_level(True))
    on_pieces: dict[str, Json] = {
        "byte fallback": {},
        "fused unknowns": {"model": {"byte_fallback": False}},
        "separate unknowns": {"model": {"byte_fallback": False, "fuse_unk": False}},
        "dropped unknowns": {"model": {"byte_fallback": False, "unk_token": None}},
        "metaspace first": metaspace("first", False),
        "metaspace always": metaspace("always", True),
        "metaspace never": metaspace("never", True),
    }
    return {name: ("bytes", parts) for name, parts in on_bytes.items()} | {
        name: ("pieces", parts) for name, parts in on_pieces.items()
    }


def combine(base: Json, parts: Json) -> str:
    return json.dumps(base | parts | {"model": base["model"] | parts.get("model", {})})
