"""The runner's last line is all that CI reads, so no kind of failure may escape it."""

import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = Path("scripts/run_tests.py").resolve()

PROGRAM = """
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>
#include <cmocka.h>
static void first(void **state) {}
static void second(void **state) { %s; }
int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(first), cmocka_unit_test(second)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""


def last_line(root, *arguments):
    done = subprocess.run([sys.executable, RUNNER, *arguments], cwd=root, capture_output=True, text=True, check=False)
    line = done.stdout.splitlines()[-1]
    assert (done.returncode == 0) == (" 0 failed" in line)
    return line


@pytest.fixture
def root(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "build/tests").mkdir(parents=True)
    return tmp_path


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("", "2 passed, 0 failed, 0 skipped"),
        ("skip()", "1 passed, 0 failed, 1 skipped"),
        ("fail()", "1 passed, 1 failed, 0 skipped"),
        ("abort()", "1 passed, 1 failed, 0 skipped"),
        ("exit(0)", "1 passed, 1 failed, 0 skipped"),
        ("atexit(abort)", "2 passed, 1 failed, 0 skipped"),
    ],
)
def test_a_c_program_is_counted_however_it_ends(root, body, line):
    (root / "tests/test_a.c").write_text(PROGRAM % body)
    compile_it = ["cc", "tests/test_a.c", "-lcmocka", "-o", "build/tests/test_a"]
    subprocess.run(compile_it, cwd=root, check=True)
    assert last_line(root) == line


def test_a_program_that_is_missing_or_hangs_has_failed(root):
    (root / "tests/test_missing.c").touch()
    (root / "tests/test_hangs.c").touch()
    (root / "build/tests/test_hangs").write_text("#!/bin/sh\nexec sleep 600\n")
    (root / "build/tests/test_hangs").chmod(0o755)
    assert last_line(root, "--timeout", "0.2") == "0 passed, 2 failed, 0 skipped"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("def test_a(): pass\ndef test_b(): assert 0\ndef test_c(): pytest.skip()", "1 passed, 1 failed, 1 skipped"),
        ("pytest.importorskip('no_such_module')", "0 passed, 0 failed, 1 skipped"),
        ("import no_such_module", "0 passed, 1 failed, 0 skipped"),
        ("def test_a(): __import__('os')._exit(0)", "0 passed, 1 failed, 0 skipped"),
        ("", "0 passed, 1 failed, 0 skipped"),
    ],
)
def test_a_python_file_is_counted_however_it_ends(root, text, line):
    (root / "tests/test_a.py").write_text(f"import pytest\n{text}\n")
    assert last_line(root) == line


def test_selecting_nothing_is_a_failure(root):
    assert last_line(root, "no-such-file") == "0 passed, 1 failed, 0 skipped"
