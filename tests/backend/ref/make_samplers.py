"""Writes samplers.json, beside it: what Transformers' logits processors make of seeded logits."""

import itertools
import json
from pathlib import Path

import torch
from transformers.generation import logits_process

VOCABULARY = 24
PENALIZED = [0, 3, 4, 9, 17, 23]


def make_case(logits: list[float], temperature: float, top_k: int, top_p: float, min_p: float, penalty: float) -> str:
    # The order is that of GenerationMixin._get_logits_processor.
    processors = [
        logits_process.RepetitionPenaltyLogitsProcessor(penalty),
        logits_process.TemperatureLogitsWarper(temperature),
    ]
    if top_k:
        processors.append(logits_process.TopKLogitsWarper(top_k))
    if top_p < 1:
        processors.append(logits_process.TopPLogitsWarper(top_p))
    if min_p:
        processors.append(logits_process.MinPLogitsWarper(min_p))
    scores = torch.tensor([logits], dtype=torch.float64)
    for processor in processors:
        scores = processor(torch.tensor([PENALIZED]), scores)
    chances = [float(f"{chance:.4g}") if chance else 0 for chance in scores.softmax(-1)[0].tolist()]
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "penalty": penalty}
    return json.dumps(settings | {"logits": logits, "chances": chances}, separators=(",", ":"))


def main() -> None:
    torch.manual_seed(0)
    cases = []
    for number, settings in enumerate(itertools.product([0.6, 1.7], [0, 1, 7], [1, 0.9, 0.45], [0, 0.15])):
        logits = torch.randn(VOCABULARY) * 1.5
        # Under top-p, Transformers keeps whichever of equal logits its sort puts first, and bitfurl keeps them all.
        digits = 0 if settings[2] == 1 and number % 4 < 2 else 3
        cases.append(make_case([round(x, digits) for x in logits.tolist()], *settings, 1.3 if number % 5 == 2 else 1.0))
    lines = ",\n".join(cases)
    Path(__file__).with_name("samplers.json").write_text(f'{{"penalized": {PENALIZED}, "cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
