"""Writes tests/text/fixtures/tokenizers.json, whose answers all come from the `tokenizers` library.

Run it from the repository's root: python tests/oracle/make_tokenizer_cases.py
"""

import json
import random
from pathlib import Path
from typing import Any

from tokenizer_samples import Json, bases, combine, variants
from tokenizers import Tokenizer

TEXTS = [
    "",
    "The thing jump  THEY'LL 12345 ²٣!?\0",
    " see  <l> <r> \n\n<r>> <both>\u3000the<s>x</s> fox foxes Other thing <n>",
    "e\u0301 a\u0301\u0323 ﬁİ\u0958 \u1112\u1161\u11ab가\u11a7 😀你 \u180e \x85\t\r\n",
    "▁a \U0010ffff\U0010ffffé\U0010ffffb  \n",
]


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def cases(base: Json, parts: Json) -> Json:
    oracle = Tokenizer.from_str(combine(base, parts))
    encoded = [oracle.encode(text).ids for text in TEXTS]
    rng = random.Random(1)
    noise = [rng.randrange(oracle.get_vocab_size() + 20) for _ in range(30)]
    return {
        "encoded": encoded,
        "bare": oracle.encode(TEXTS[1], add_special_tokens=False).ids,
        "decoded": [oracle.decode(ids, skip_special_tokens=False) for ids in encoded],
        "skipping": oracle.decode(encoded[2], skip_special_tokens=True),
        "noise": noise,
        "noise_decoded": oracle.decode(noise, skip_special_tokens=False),
    }


def packed(base: Json) -> Json:
    """The model's two tables go as text, since Jansson cannot hold a key that has a NUL."""
    model = dict(base["model"])
    tables = {key: model.pop(key) for key in ["vocab", "merges"]}
    return {"parts": base | {"model": model}, "tables": compact(tables)[1:-1]}


def main() -> None:
    roots = bases()
    rows = [
        compact({"name": name, "base": base, "parts": parts} | cases(roots[base], parts))
        for name, (base, parts) in variants().items()
    ]
    head = f'"texts":{compact(TEXTS)},\n"bases":{compact({name: packed(base) for name, base in roots.items()})}'
    body = ",\n".join(rows)
    Path("tests/text/fixtures/tokenizers.json").write_text(f'{{{head},\n"variants":[\n{body}\n]}}\n')


if __name__ == "__main__":
    main()
