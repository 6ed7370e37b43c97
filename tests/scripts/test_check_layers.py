import subprocess
import sys

import pytest

HEADERS = [
    "include/bitfurl.h",
    "include/bitfurl_status.h",
    "src/base/error.h",
    "src/text/tokenizer.h",
    "src/plan/plan.h",
    "src/model/model.h",
    "src/backend/backend.h",
    "src/backend/cpu/kernels.h",
    "src/engine/engine.h",
]


def check(root, path, line):
    for name, text in [*((header, "") for header in HEADERS), (path, f"#include <stdio.h>\n{line}\n")]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, "scripts/check_layers.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("src/base/a.c", "bitfurl_status.h"),
        ("src/model/a.c", "base/error.h"),
        ("src/text/jinja/a.c", "text/tokenizer.h"),
        ("src/backend/cuda/kernels/a.cuh", "backend/backend.h"),
        ("src/cli/a.c", "bitfurl.h"),
        ("src/cli/a.c", "engine/engine.h"),
    ],
)
def test_a_folder_may_use_those_below_it(tmp_path, path, name):
    done = check(tmp_path, path, f'#include "{name}"')
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("path", "line", "problem"),
    [
        ("src/base/a.h", '#include "plan/plan.h"', ":2: src/base may not include plan/plan.h"),
        ("src/base/a.c", " #  include <plan/plan.h>", "may not include"),
        ("src/base/a.c", '#include "bitfurl.h"', "may not include"),
        ("src/model/a.c", '#include "text/tokenizer.h"', "may not include"),
        ("src/backend/cuda/a.cu", '#include "model/model.h"', "may not include"),
        ("src/backend/ref/a.c", '#include "backend/cpu/kernels.h"', "may not include"),
        ("src/engine/a.c", '#include "backend/cpu/kernels.h"', "may not include"),
        ("include/a.h", '#include "base/error.h"', "may not include"),
        ("src/base/a.c", '#include "base/../plan/plan.h"', "not a path from src/"),
        ("src/base/a.c", '#include "error.h"', "not a path from src/"),
        ("src/novel/a.c", "", "in no layer"),
    ],
)
def test_anything_else_is_named(tmp_path, path, line, problem):
    done = check(tmp_path, path, line)
    assert done.returncode == 1
    assert done.stdout.startswith(path)
    assert problem in done.stdout
