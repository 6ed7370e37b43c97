"""`bitfurl template` beside Transformers' apply_chat_template: the same bytes, or both refuse."""

import json

import pytest

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Le temps qu\'il fait <ici> & "là".\n',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": " 城市 ", "enum": ["Zürich", "東京"]},
                "days": {"type": "integer", "description": "Days", "minimum": 1, "default": None},
                "step": {"type": "number", "description": "Step", "default": 0.1, "maximum": 1e22, "minimum": 1e-7},
                "tags": {"type": "array", "description": "Tags", "items": {"type": "string"}},
                "extra": {"type": "object", "description": "More", "additionalProperties": {"type": "boolean"}},
            },
            "required": ["city"],
        },
        "return": {"type": "string", "description": "A forecast"},
    },
}
ARGUMENTS = {"city": "東京\n🙂", "days": 2, "step": 2.0, "tags": ["it's", None], "extra": {"wind": True}}
CODE = "{{ bos_token }} {% raise %} {# %s {0} \\n \0"


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, arguments=ARGUMENTS):
    return {"id": f"call{number:05}", "type": "function", "function": {"name": "weather", "arguments": arguments}}


def result(number):
    return turn("tool", '{"rain": "<1 mm"}', tool_call_id=f"call{number:05}", name="weather")


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = turn("system", "\u00a0Réponds vite.\n")
USER = turn("user", " Météo à 東京 ? 🙂\u3000")
REPLY = turn("assistant", "Sun. ")
INLINE_THOUGHT = turn("assistant", "<think>\nHm…\n</think>\n\nSun.")
CONVERSATIONS = {
    "one turn": {"messages": [USER]},
    "only a system message": {"messages": [SYSTEM]},
    "no generation prompt": {"messages": [SYSTEM, USER, REPLY], "add_generation_prompt": False},
    "text that looks like code": {"messages": [turn("system", CODE), turn("user", CODE)]},
    "empty texts": {"messages": [turn("system", ""), turn("user", ""), turn("assistant", ""), turn("user", "")]},
    "roles out of order": {"messages": [USER, USER, SYSTEM, turn("critic", "No.")]},
    "no content": {"messages": [USER, turn("assistant", None), USER]},
    "thinking on": {"messages": [SYSTEM, USER], "enable_thinking": True},
    "thinking off": {"messages": [turn("system", "Go /no_think"), USER], "enable_thinking": False},
    "inline reasoning": {"messages": [USER, INLINE_THOUGHT, USER, INLINE_THOUGHT]},
    "reasoning fields": {
        "messages": [USER, {**REPLY, "reasoning_content": "\nA\n"}, USER, {**REPLY, "reasoning": "B"}],
        "preserve_thinking": True,
    },
    "text parts": {
        "messages": [turn("system", parts("A")), turn("user", parts("é", "b")), turn("assistant", parts("c"))]
    },
    "image parts": {"messages": [turn("user", [{"type": "image"}, *parts("What?")])], "add_vision_id": True},
    "tools offered": {"messages": [SYSTEM, USER], "tools": [WEATHER, WEATHER]},
    "no tools offered": {"messages": [USER], "tools": []},
    "a tool call": {
        "messages": [SYSTEM, USER, turn("assistant", None, tool_calls=[call(1)]), result(1), REPLY, USER],
        "tools": [WEATHER],
    },
    "parallel tool calls": {
        "messages": [USER, turn("assistant", "Wait.", tool_calls=[call(1), call(2)]), result(1), result(2)],
        "tools": [WEATHER],
    },
    "arguments as text": {
        "messages": [USER, turn("assistant", "", tool_calls=[call(1, json.dumps(ARGUMENTS))]), result(1)],
        "tools": [WEATHER],
    },
    "continued": {"messages": [USER, REPLY], "continue_final_message": True, "add_generation_prompt": False},
    "5,001 messages": {"messages": [turn("user", "word " * 40), REPLY] * 2500 + [USER], "tools": [WEATHER]},
}


def load_tokenizer(folder):
    """Transformers wants a vocabulary before it will render, so the folder gets a tiny one."""
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).save(str(folder / "tokenizer.json"))
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def expected_prompt(tokenizer, request):
    variables = dict(request)
    try:
        return tokenizer.apply_chat_template(variables.pop("messages"), tokenize=False, **variables)
    except Exception:
        return None


def compare(bitfurl, folder, tokenizer, request, label=""):
    """Returns whether there was a prompt."""
    before = expected_prompt(tokenizer, request)
    done = bitfurl("template", folder, stdin=json.dumps(request), status=None)
    assert done.returncode == (1 if before is None else 0), f"{label}: {done.stderr}"
    assert "does not support" not in done.stderr, label
    # Some templates print the date, which may have just changed.
    assert done.stdout == (before or "") or done.stdout == expected_prompt(tokenizer, request), label
    return before is not None


def test_real_templates_render_as_in_transformers(bitfurl, shared_data, tmp_path):
    requests = {name: {"add_generation_prompt": True, **request} for name, request in CONVERSATIONS.items()}
    requests |= {path.name: json.loads(path.read_bytes()) for path in shared_data.glob("templates/contexts/*.json")}
    templates = sorted(shared_data.glob("templates/*.jinja"))
    assert templates and len(requests) > len(CONVERSATIONS)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    for template in templates:
        (tmp_path / "chat_template.jinja").write_bytes(template.read_bytes())
        tokenizer = load_tokenizer(tmp_path)
        rendered = [
            compare(bitfurl, tmp_path, tokenizer, request, f"{template.name}, {name}")
            for name, request in requests.items()
        ]
        assert any(rendered), template.name


def test_the_real_model_renders_as_in_transformers(bitfurl, real_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    assert compare(bitfurl, real_model, tokenizer, {"messages": [USER, REPLY, USER], "add_generation_prompt": True})


SHOW = "{{ [bos_token, eos_token, pad_token, image_token, eye, add_bos_token, messages, tools, documents] }}"
OLD_MAP = {"eos_token": {"content": "</old>"}, "pad_token": None}
NAMED = [{"name": "default", "template": "chat"}, {"name": "tool_use", "template": "tools"}]
FOLDERS = {
    "tokens of every shape": {
        "tokenizer_config.json": {
            "chat_template": SHOW,
            "bos_token": {"__type": "AddedToken", "content": "<s>"},
            "eos_token": None,
            "image_token": "<i>",
            "add_bos_token": True,
            "extra_special_tokens": {"eye": "<o>"},
        }
    },
    "an old config beside a token map": {
        "tokenizer_config.json": {"chat_template": SHOW, "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<p>"},
        "special_tokens_map.json": OLD_MAP,
    },
    "a new config beside a token map": {
        "tokenizer_config.json": {"chat_template": SHOW, "eos_token": "</s>", "added_tokens_decoder": {}},
        "special_tokens_map.json": OLD_MAP,
    },
    "a named list": {"tokenizer_config.json": {"chat_template": NAMED}},
    "a file beside a named list": {"tokenizer_config.json": {"chat_template": NAMED}, "chat_template.jinja": "a\r\n"},
    "a file for tools": {"chat_template.jinja": "chat", "additional_chat_templates/tool_use.jinja": "tools"},
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_is_read_as_transformers_reads_it(bitfurl, tmp_path, name):
    for file, content in FOLDERS[name].items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(content if isinstance(content, str) else json.dumps(content))
    tokenizer = load_tokenizer(tmp_path)
    for conversation in ["reasoning fields", "no content", "no tools offered"]:
        assert compare(bitfurl, tmp_path, tokenizer, CONVERSATIONS[conversation], conversation)
