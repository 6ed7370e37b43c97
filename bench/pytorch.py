#!/usr/bin/env python3
"""Times bitfurl.torch against plain PyTorch in BF16, on a model's shape with Gaussian weights. It prints JSON lines.

linear  Each shape of layer, over enough distinct layers to defeat the caches. On a GPU they run in one CUDA graph.
unpack  Unpacking the same layers, in GB read and written a second, beside a plain copy.
lora    The model's memory, and a LoRA step with PEFT: forward, backward and AdamW. It needs a GPU for a large shape.

The sides take turns. A ratio is taken within a turn, and is given as its median and range.
"""

import argparse
import copy
import functools
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from bitfurl.torch import pack_model, summary
from model_shape import projections, read_config
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

Work = Callable[[], Any]
LEAST_BYTES = {"cuda": 400 << 20, "cpu": 800 << 20}  # of BF16 weights for each shape


def seconds(work: Work, device: str) -> float:
    if device == "cpu":
        start = time.perf_counter()
        work()
        return time.perf_counter() - start
    begin, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    begin.record()
    work()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1e3


def race(sides: Sequence[Work], device: str, turns: int) -> list[list[float]]:
    """Returns [side][turn], after a turn that warms up."""
    times = [[seconds(side, device) for side in sides] for _ in range(turns + 1)]
    return [list(side) for side in zip(*times[1:], strict=True)]


def ratio(above: list[float], below: list[float]) -> list[float]:
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return [round(figure(ratios), 3) for figure in (statistics.median, min, max)]


def replayed(work: Work, device: str) -> Work:
    if device == "cpu":
        return work
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def layer_shapes(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    shapes = projections(config)
    return {"query": shapes["q"], "key": shapes["k"], "up": shapes["up"], "down": shapes["down"]}


def make_layers(outputs: int, inputs: int, device: str) -> tuple[nn.ModuleList, nn.ModuleList]:
    count = -(-LEAST_BYTES[device] // (2 * outputs * inputs))
    values = torch.randn(outputs, inputs, device=device).mul_(0.02).bfloat16()
    plain = nn.ModuleList(nn.Linear(inputs, outputs, bias=False, device="meta") for _ in range(count))
    for number, layer in enumerate(plain):
        layer.weight = nn.Parameter(values.roll(number + 1, 0), requires_grad=False)
    return plain, pack_model(copy.deepcopy(plain))


def call_all(layers: nn.ModuleList, x: Tensor, between: Work | None = None) -> None:
    for layer in layers:
        layer(x)
        if between:
            between()


def report(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def time_linear(name: str, plain: nn.ModuleList, packed: nn.ModuleList, options: argparse.Namespace) -> None:
    device = options.device
    for batch in options.batch:
        x = torch.randn(batch, plain[0].in_features, device=device).bfloat16()
        torch.testing.assert_close(packed[0](x), plain[0](x), rtol=0.02, atol=0.05)
        # Our kernel starts early behind another of ours, so it is also timed with one of PyTorch's in between.
        gaps: list[Work | None] = [None, x.neg_] if device == "cuda" else [None]
        works = [functools.partial(call_all, layers, x, gap) for gap in gaps for layers in (plain, packed)]
        times = race([replayed(work, device) for work in works], device, options.turns)
        bf16_us, packed_us = (round(statistics.median(side) / len(plain) * 1e6, 2) for side in times[:2])
        apart = {"speedup_apart": ratio(*times[2:])} if device == "cuda" else {}
        report(linear=name, batch=batch, bf16_us=bf16_us, packed_us=packed_us, speedup=ratio(*times[:2]), **apart)


def time_unpack(name: str, plain: nn.ModuleList, packed: nn.ModuleList, options: argparse.Namespace) -> None:
    def each(layers: nn.ModuleList, method: str) -> None:
        for layer in layers:
            getattr(layer.weight, method)()

    works = [functools.partial(each, plain, "clone"), functools.partial(each, packed, "unpack")]
    copying, unpacking = race([replayed(work, options.device) for work in works], options.device, options.turns)
    sizes = summary(packed)
    report(
        unpack=name,
        copy_gb_per_s=round(2 * sizes.unpacked_bytes / statistics.median(copying) / 1e9, 1),
        unpack_gb_per_s=round((sizes.bytes + sizes.unpacked_bytes) / statistics.median(unpacking) / 1e9, 1),
    )


class Trainee:
    def __init__(self, base: nn.Module) -> None:
        import peft

        torch.manual_seed(1)
        self.weight_bytes = summary(base).bytes
        self.model = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear")).train()
        self.optimizer = torch.optim.AdamW([weight for weight in self.model.parameters() if weight.requires_grad])
        self.step_bytes = 0

    def step(self, tokens: Tensor) -> float:
        on_gpu = tokens.is_cuda
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated() if on_gpu else 0
        loss = self.model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step_bytes = torch.cuda.max_memory_allocated() - before if on_gpu else 0
        return loss.item()

    def peak_gb(self) -> float | None:
        """As if it had the card to itself: the base, the adapter and AdamW's two moments, and what a step adds."""
        adapter_bytes = sum(weight.nbytes for weight in self.model.parameters() if weight.requires_grad)
        return round((self.weight_bytes + 3 * adapter_bytes + self.step_bytes) / 1e9, 2) if self.step_bytes else None


def time_lora(config: dict[str, Any], options: argparse.Namespace) -> None:
    import transformers

    with torch.device(options.device):
        base = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16
        )
    packed = copy.deepcopy(base)
    before = torch.cuda.memory_allocated() if options.device == "cuda" else None
    packing_s = seconds(functools.partial(pack_model, packed, options.mode), "cpu")
    sizes = summary(packed)
    freed_bytes = before - torch.cuda.memory_allocated() if before else sizes.unpacked_bytes - sizes.bytes
    report(memory_saved=round(freed_bytes / sizes.unpacked_bytes, 4), packing_s=round(packing_s, 2))

    tokens = torch.randint(config["vocab_size"], (1, options.tokens), device=options.device)
    sides = [Trainee(base), Trainee(packed)]
    # The fused attention kernels' backward passes add in no fixed order, so losses are compared without them.
    with sdpa_kernel(SDPBackend.MATH):
        losses = [[side.step(tokens[:, :512]) for _ in range(3)] for side in sides]
    report(losses=losses, identical=losses[0] == losses[1])
    for checkpointing in (False, True):
        for side in sides if checkpointing else ():
            side.model.gradient_checkpointing_enable({"use_reentrant": False})
        times = race([functools.partial(side.step, tokens) for side in sides], options.device, options.steps)
        report(
            lora=options.mode,
            checkpointing=checkpointing,
            ms=[round(statistics.median(side) * 1e3, 1) for side in times],
            time_ratio=ratio(times[1], times[0]),
            peak_gb=[side.peak_gb() for side in sides],
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=["linear", "unpack", "lora"])
    parser.add_argument("--shape", type=Path, default=Path(__file__).parent / "shapes" / "llama-3.1-8b.json")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch", type=lambda text: [int(size) for size in text.split(",")], default=[1, 8, 16])
    parser.add_argument("--turns", type=int, default=15, help="for linear and unpack")
    parser.add_argument("--steps", type=int, default=5, help="the turns for lora")
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--mode", choices=["fast", "exact"], default="exact", help="for lora")
    options = parser.parse_args(arguments)
    config = read_config(options.shape)
    processor = torch.cuda.get_device_name() if options.device == "cuda" else torch.backends.cpu.get_cpu_capability()
    report(torch=torch.__version__, device=processor, threads=torch.get_num_threads())
    timers = [timer for name, timer in [("linear", time_linear), ("unpack", time_unpack)] if name in options.sections]
    for name, shape in layer_shapes(config).items() if timers else ():
        plain, packed = make_layers(*shape, options.device)
        for timer in timers:
            timer(name, plain, packed, options)
        del plain, packed
    if "lora" in options.sections:
        time_lora(config, options)


if __name__ == "__main__":
    main()
