"""`bitfurl run` with no prompt, from a pipe and at a terminal."""

import fcntl
import json
import os
import pty
import select
import shutil
import signal
import subprocess
import termios
import time

import pytest


class Terminal:
    """A chat whose standard streams are a pseudo-terminal."""

    def __init__(self, command):
        self.keys, far_end = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C"}
        # setsid makes it the controlling terminal, so that the Ctrl-C key sends a signal.
        command = [shutil.which("setsid"), "--ctty", *map(str, command)]
        self.process = subprocess.Popen(command, stdin=far_end, stdout=far_end, stderr=far_end, env=environment)
        os.close(far_end)
        self.unread = b""

    def until(self, text):
        while text not in self.unread:
            assert select.select([self.keys], [], [], 60)[0], self.unread
            self.unread += os.read(self.keys, 65536)
        before, _, self.unread = self.unread.partition(text)
        return before

    def type(self, keys):
        self.until(b"\n> ")
        os.write(self.keys, keys.encode())

    def reply(self):
        self.until(b'{"prompt_tokens"')
        return json.loads(b'{"prompt_tokens"' + self.until(b"\r\n"))


@pytest.fixture
def terminal(binary, model):
    opened = []

    def start(*arguments):
        opened.append(Terminal([binary, "run", model, "--device=cpu", "--threads=1", "--ignore-eos", *arguments]))
        return opened[-1]

    yield start
    for each in opened:
        each.process.send_signal(signal.SIGKILL)
        each.process.wait()
        os.close(each.keys)


@pytest.fixture
def prompt_of(bitfurl, model):
    return lambda reply: bitfurl("tokenize", model, "--decode", json.dumps(reply["prompt_tokens"])).stdout


def test_piped_lines_are_turns_and_earlier_ones_are_not_computed_again(bitfurl, model, run, prompt_of):
    done = bitfurl("run", model, "--json", "--device=cpu", "-n", 6, "--system", "s", stdin="one\r\n\ntwo")
    first, second = map(json.loads, done.stdout.rstrip("\n").split("\n"))
    assert prompt_of(second) == f"<s>system:s\nuser:one\nassistant:{first['text']}\nuser:two\nassistant:"
    assert second["cached_tokens"] >= len(first["prompt_tokens"])
    afresh = run("--tokens", ",".join(map(str, second["prompt_tokens"])), "-n", 6)
    assert (afresh["cached_tokens"], afresh["logits_hash"]) == (0, second["logits_hash"])
    assert done.stderr == ""


def test_a_piped_turn_that_cannot_be_taken_is_an_error(bitfurl, refused, model):
    assert "context of 30" in refused("run", model, "--context", 30, stdin="x" * 40 + "\nhi\n")
    assert b"UTF-8" in bitfurl("run", model, stdin=b"\xff\n", status=1).stderr
    assert bitfurl("run", model, stdin="").stdout == ""


def test_ctrl_c_is_heeded_while_the_editor_is_echoing(terminal, prompt_of):
    chat = terminal("--json", "-n", 2)
    chat.type("abandone")
    chat.until(b"abandone")
    far_end = os.open(f"/proc/{chat.process.pid}/fd/0", os.O_RDWR | os.O_NOCTTY)
    termios.tcflow(far_end, termios.TCOOFF)
    os.write(chat.keys, b"d")
    time.sleep(0.1)
    while any(fcntl.ioctl(far_end, termios.FIONREAD, bytes(4))):
        time.sleep(0.01)
    chat.process.send_signal(signal.SIGINT)
    termios.tcflow(far_end, termios.TCOON)
    os.close(far_end)
    chat.type("hello\r")
    assert prompt_of(chat.reply()) == "<s>user:hello\nassistant:"


def test_lines_can_be_edited_recalled_and_abandoned(terminal, prompt_of):
    chat = terminal("--json", "-n", 2)
    chat.type("hélo\x1b[Dl\r")
    assert prompt_of(chat.reply()) == "<s>user:héllo\nassistant:"
    chat.type("/clear\r")
    chat.type("abandoned")
    chat.until(b"abandoned")
    os.write(chat.keys, b"\x03")
    chat.type("\x1b[A\x1b[A!\r")
    assert prompt_of(chat.reply()) == "<s>user:héllo!\nassistant:"
    chat.type("\x04")
    assert chat.process.wait(60) == 0


def test_ctrl_c_stops_a_reply_and_the_chat_goes_on(terminal, edit):
    edit("config.json", max_position_embeddings=1_000_000)
    chat = terminal("--temperature", 5, "--top-k", 0, "--seed", 1)
    chat.type("hi\r")
    chat.until(b"Z")
    os.write(chat.keys, b"\x03")
    chat.type("\x04")
    assert chat.process.wait(60) == 0


def test_a_typed_turn_that_is_too_long_is_forgotten(terminal, prompt_of):
    chat = terminal("--json", "-n", 2, "--context", 40)
    chat.type("x" * 50 + "\r")
    chat.until(b"context of 40")
    chat.type("hi\r")
    assert prompt_of(chat.reply()) == "<s>user:hi\nassistant:"
