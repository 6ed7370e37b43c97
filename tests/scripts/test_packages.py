"""scripts/packages, on a machine made to look as if it lacked Jansson. apt-get and sudo are stand-ins."""

import os
import subprocess

import pytest

STAND_INS = {
    "pkg-config": '[ "$1" != jansson ] || [ -e "$STATE/installed" ]',
    "apt-get": 'echo "apt-get $*" >&2; [ "$1" != install ] || [ -e "$STATE/offline" ] || touch "$STATE/installed"',
    "sudo": 'exec "$@"',
}


@pytest.fixture
def packages(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STATE": str(tmp_path)}

    def run(action):
        done = subprocess.run(["scripts/packages", action, "build"], env=env, capture_output=True, check=False)
        return done.returncode, done.stderr.decode().splitlines()

    return run


def test_checking_names_the_package_and_installs_nothing(packages, tmp_path):
    status, lines = packages("check")
    assert (status, lines[-1].strip()) == (1, "sudo apt-get install libjansson-dev")
    assert not (tmp_path / "installed").exists()


def test_installing_says_so_first_and_happens_once(packages):
    status, lines = packages("install")
    assert status == 0
    assert lines[0].startswith("Installing with")
    assert lines[0].endswith("apt-get: libjansson-dev")
    assert lines[-1].endswith("--no-install-recommends libjansson-dev")
    assert packages("install") == (0, [])


def test_an_install_that_fails_ends_by_naming_the_package(packages, tmp_path):
    (tmp_path / "offline").touch()
    status, lines = packages("install")
    assert (status, lines[-1].strip()) == (1, "sudo apt-get install libjansson-dev")
