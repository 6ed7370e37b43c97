"""Fills in cases.jsonl with what Transformers' Jinja makes of each template, given variables.json.

To add a case, add a line that has only a "source", and run this file.
"""

import json
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

HERE = Path(__file__).parent


def outcome(source: str, variables: dict[str, object]) -> dict[str, str]:
    try:
        return {"output": _compile_jinja_template(source).render(variables)}
    except Exception as problem:
        return {"raises": type(problem).__name__}


def main() -> None:
    variables = json.loads((HERE / "variables.json").read_bytes())
    path = HERE / "cases.jsonl"
    sources = [json.loads(line)["source"] for line in path.read_bytes().splitlines()]
    lines = [json.dumps({"source": source, **outcome(source, variables)}, ensure_ascii=False) for source in sources]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
