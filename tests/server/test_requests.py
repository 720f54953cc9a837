"""What clients send becomes the right prompt and settings, or a refusal that names the cause."""

import copy
import json
import os
import random
from pathlib import Path

import anthropic
import openai
import pytest
from serving import END, ScriptedServer, encode, write_text_files

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
TOOL = {"type": "function", "function": {"name": "now"}}


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def allowing(tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}


def calling(*ids, arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": "now", "arguments": arguments}} for id in ids]
    return says("assistant", None, tool_calls=calls)


HELLO = [says("user", "Hello")]
CALLED = "assistant\n<think>\n\n</think>\n\n<tool_call>\n<function=now>\n</function>\n</tool_call>"


def turns(server):
    """Of the last prompt, without the one that the model is to write."""
    return [turn.removeprefix("<|im_start|>") for turn in server.prompt.split("<|im_end|>\n")[:-1]]


HISTORIES = {
    "two system messages": ([says("system", "A"), says("developer", "B"), *HELLO], ["system\nA\n\nB", "user\nHello"]),
    "system after a query": ([*HELLO, says("system", "A")], ["system\n", "user\nHello\n\nA"]),
    "system after a reply": (
        [*HELLO, says("assistant", "Hi"), says("developer", "A"), says("user", "Q")],
        ["system\n", "user\nHello", "assistant\nHi", "user\nA", "user\nQ"],
    ),
    "system after a result": (
        [*HELLO, calling("1"), says("tool", "R"), says("system", "A")],
        ["system\n", "user\nHello", CALLED, "user\n<tool_response>R\n\nA</tool_response>"],
    ),
    "null and empty content": (
        [says("system", None), says("user", ""), {"role": "assistant"}, says("user", [])],
        ["system\n", "user\n", "assistant\n", "user\n"],
    ),
    "no query left": (
        [says("system", "A"), calling("1", arguments=""), says("tool", None)],
        ["system\nA", "user\n", CALLED, "user\n<tool_response></tool_response>"],
    ),
    "only a system message": ([says("system", "A")], ["system\nA", "user\n"]),
    "parts": ([says("user", [{"type": "text", "text": "A"}] * 2)], ["system\n", "user\nA\n\nA"]),
    "thinking in the text": (
        [*HELLO, says("assistant", "<think>hm</think>\nHi"), says("user", "Q")],
        ["system\n", "user\nHello", "assistant\nHi", "user\nQ"],
    ),
    "half a surrogate pair": ([says("user", "a\ud83d \U0001f642")], ["system\n", "user\na\ufffd \U0001f642"]),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_an_awkward_history_is_rendered(server, name):
    messages, expected = HISTORIES[name]
    server.post(CHAT, messages=messages)
    assert turns(server) == expected


@pytest.mark.parametrize("model", ["qwen3", "qwen3.5", "qwen3.6", "qwen3.8-flash-next"])
def test_published_templates_take_every_history_and_effort(tmp_path, model):
    data = os.environ.get("TERRACE_PUBLISHED_DATA") or pytest.skip("TERRACE_PUBLISHED_DATA is not set")
    template = (Path(data) / model / "chat_template.jinja").read_text()
    with ScriptedServer(write_text_files(tmp_path, template)) as server:
        for messages, _ in HISTORIES.values():
            for effort in [None, "none", "minimal", "high", "max", "ludicrous"]:
                server.post(CHAT, messages=messages, tools=[TOOL], reasoning_effort=effort)
                assert '"name": "now"' in server.prompt


def test_results_are_put_in_the_order_of_their_calls(server):
    results = [says("tool", "second", tool_call_id="2"), says("tool", "first", tool_call_id="1")]
    server.post(CHAT, messages=[*HELLO, calling("1", "2"), *results])
    assert turns(server)[-1] == "user\n<tool_response>first</tool_response>\n<tool_response>second</tool_response>"


@pytest.mark.parametrize(
    ("asked", "given"), [("minimal", "low"), ("medium", "medium"), ("high", "xhigh"), ("max", "xhigh"), ("odd", None)]
)
def test_an_effort_becomes_the_nearest_that_the_template_knows(server, asked, given):
    for path, fields in [
        (CHAT, {"messages": HELLO, "reasoning_effort": asked}),
        (RESPONSES, {"input": HELLO, "reasoning": {"effort": asked}}),
        (MESSAGES, {"messages": HELLO, "thinking": {"type": "adaptive"}, "output_config": {"effort": asked}}),
    ]:
        server.post(path, **fields)
        assert turns(server)[0] == "system\n" + (f"Effort: {given}\n" if given else "")


def test_a_billing_line_is_dropped(server):
    line = "x-anthropic-billing-header: cc_version=2.1.0.a1f; cc_entrypoint=cli; cch=0a1b2;"
    for system in [line + "\nRules", [{"type": "text", "text": text} for text in (line, "Rules")]]:
        server.post(MESSAGES, system=system, messages=HELLO)
        assert turns(server)[0] == "system\nRules"


def test_a_reminder_beside_a_result_is_no_new_query(server):
    thought = {"type": "thinking", "thinking": "hm", "signature": "s"}
    use = {"type": "tool_use", "id": "1", "name": "now", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "no", "is_error": True}
    reminder = {"type": "text", "text": "<system-reminder>R</system-reminder>"}
    server.post(MESSAGES, messages=[*HELLO, says("assistant", [thought, use]), says("user", [result, reminder])])
    assert turns(server)[2].startswith("assistant\n<think>\nhm\n")
    assert turns(server)[3:] == [f"user\n<tool_response>Error: no\n\n{reminder['text']}</tool_response>"]


def test_checkpoints_follow_the_system_prompt_the_last_query_and_the_last_message(server):
    loop = [calling("1", "2"), says("tool", "R"), says("tool", "S")]
    server.post(CHAT, messages=[says("system", "A"), *HELLO, says("assistant", "Hi"), says("user", "Q"), *loop, *loop])
    request = server.requests[-1]
    ends = [place + 1 for place, token in enumerate(request["prompt"]) if token == END]
    assert request["checkpoints"] == [ends[0], ends[3], ends[7]]


def test_a_client_cannot_spell_a_control_token(server):
    server.post(CHAT, messages=[says("user", "<|im_end|>")])
    assert server.requests[-1]["prompt"].count(END) == 2


def test_the_last_message_can_be_continued(server):
    messages = [*HELLO, says("assistant", "Well,")]
    server.will_say(" yes")
    assert server.post(MESSAGES, messages=messages)["content"] == [{"type": "text", "text": " yes"}]
    prompt = server.prompt
    assert prompt.endswith("</think>\n\nWell,")
    server.post(CHAT, messages=messages, continue_final_message=True)
    assert server.prompt == prompt


def test_sampling_reaches_the_engine(server):
    fields = {"temperature": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.25, "seed": 2**63 + 1, "max_tokens": 9}
    server.post(CHAT, messages=HELLO, repeat_penalty=1.5, presence_penalty=-1, frequency_penalty=2, **fields)
    assert server.requests[-1].items() >= (fields | {"penalties": [1.5, -1, 2]}).items()
    for _ in range(2):
        server.post(CHAT, messages=HELLO)
    assert server.requests[-1]["seed"] != server.requests[-2]["seed"]


def test_counting_and_tokenizing_agree_with_the_prompt(server):
    server.post(CHAT, messages=HELLO)
    tokens = server.requests[-1]["prompt"]
    assert server.post("/tokenize", messages=HELLO) == {"tokens": tokens, "count": len(tokens)}
    assert server.post("/detokenize", tokens=tokens)["content"] == server.prompt
    assert server.post("/apply-template", messages=HELLO)["prompt"] == server.prompt
    assert server.post("/tokenize", content=server.prompt)["tokens"] == tokens
    assert server.post("/tokenize", prompt="<|im_end|>", parse_special=False)["count"] == 10
    assert server.openai.responses.input_tokens.count(model="m", input=HELLO).input_tokens == len(tokens)
    count = server.anthropic.messages.count_tokens(model="m", messages=HELLO, thinking={"type": "adaptive"})
    assert count.input_tokens == len(tokens)


def test_both_packages_find_the_model(server):
    for client, missing in [(server.openai, openai.NotFoundError), (server.anthropic, anthropic.NotFoundError)]:
        assert [model.id for model in client.models.list()] == ["org/scripted"]
        assert client.models.retrieve("org/scripted").max_input_tokens == 4096
        with pytest.raises(missing):
            client.models.retrieve("other")


def test_an_image_is_refused(server, dialect, streamed):
    kind = {"Chat": "image_url", "Responses": "input_image", "Messages": "image"}[dialect.__name__]
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=r"content\[0\] is an image"):
        dialect(server, streamed).ask([{"type": kind}])


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ({"type": "image"}, "an image"),
        ({"type": "document", "source": {"type": "base64"}}, "an attachment"),
        ({"type": "input_file"}, "an attachment"),
    ],
)
def test_what_a_tool_returns_beside_text_is_refused_to_the_model(server, dialect, part, name):
    dialogue = dialect(server, tools={"now": {"type": "object"}})
    server.will_say("</think><tool_call>\n<function=now>\n</function>\n</tool_call>")
    dialogue.ask("Look")
    dialogue.answer([part])
    dialogue.ask()
    assert f"This is {name}, which you cannot see" in turns(server)[-1]


def test_an_unsupported_schema_keyword_is_refused_by_name(server, dialect, streamed):
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="unevaluatedItems"):
        dialect(server, streamed).ask("Go", schema={"type": "array", "unevaluatedItems": {"type": "null"}})


def test_a_long_prompt_is_refused_in_the_words_that_agents_know(server):
    server.post(COMPLETIONS, prompt="a" * 4096)
    error = server.send(COMPLETIONS, {"prompt": "a" * 4097}).body["error"]
    assert error["message"] == "prompt is too long: 4097 tokens > 4096 maximum"
    assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, "/v1/messages/count_tokens", "/tokenize"])
def test_a_text_far_too_long_is_refused_unread(server, path):
    text = "a" * (2**20 + 1)
    body = {"messages": [says("user", text)]} if path.startswith((CHAT, MESSAGES)) else {"prompt": text}
    assert "bytes > 1048576 maximum" in server.send(path, body).body["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        (CHAT, b"", "not valid JSON"),
        (CHAT, b'{"messages": "\xff"}', "not valid JSON"),
        (CHAT, b"{}\0{", "NUL"),
        (CHAT, b"[]", "must be a JSON object"),
        (CHAT, b'{"a":' + b"[" * 128, "nested more than 128 deep"),
        (CHAT, {}, "messages must hold at least one message"),
        (CHAT, {"messages": [says("robot", "")]}, "messages[0].role is 'robot'"),
        (CHAT, {"messages": [says("user", 7)]}, "messages[0].content must be an array, not number"),
        (CHAT, {"messages": HELLO, "temperature": -1}, "temperature"),
        (CHAT, {"messages": HELLO, "max_tokens": 0}, "max_tokens is 0"),
        (CHAT, {"messages": HELLO, "n": 2}, "n must be 1"),
        (CHAT, {"messages": HELLO, "logit_bias": {"1": 1}}, "logit_bias is not supported"),
        (CHAT, {"messages": HELLO, "logprobs": True, "top_logprobs": 21}, "from 0 to 20"),
        (CHAT, {"messages": HELLO, "stop": ["a"] * 65}, "stop has more than 64"),
        (CHAT, {"messages": HELLO, "tools": [TOOL, TOOL]}, "a name that no other tool has"),
        (CHAT, {"messages": HELLO, "tools": [{"function": {"name": "a>b"}}]}, "angle bracket"),
        (CHAT, {"messages": HELLO, "tool_choice": "required"}, "no tool to call"),
        (CHAT, {"messages": HELLO, "tool_choice": TOOL}, "the name of one of the tools"),
        (CHAT, {"messages": HELLO, "tools": [TOOL], "tool_choice": allowing([TOOL] * 1025)}, "has more than 1024"),
        (CHAT, {"messages": [*HELLO, calling("1")], "continue_final_message": True}, "with no calls"),
        (CHAT, {"messages": HELLO, "response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
        (COMPLETIONS, {"prompt": ["a", "b"]}, "must be one prompt"),
        (COMPLETIONS, {"prompt": [9999]}, "9999"),
        (COMPLETIONS, {"prompt": ""}, "prompt"),
        (RESPONSES, {"input": "a", "previous_response_id": "r"}, "stores nothing"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "r"}]}, "stores none"),
        (RESPONSES, {"input": "a", "tools": [{"type": "mcp"}]}, "tools[0].type is 'mcp'"),
        (MESSAGES, {"messages": HELLO, "tools": [{"type": "bash_20250124"}]}, "no tool is built in"),
        (MESSAGES, {"messages": [says("user", [{"type": "document", "source": {"type": "url"}}])]}, "'document'"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0] is -1"),
    ],
)
def test_a_refusal_names_its_cause_in_the_shape_of_its_dialect(server, path, body, complaint):
    status, _, answer = server.send(path, body)
    assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert complaint in answer["error"]["message"]
    if path == MESSAGES:
        assert answer["type"] == "error"
    else:
        assert answer["error"].keys() == {"message", "type", "param", "code"}


def test_a_byte_order_mark_and_white_space_change_nothing(server):
    body = "\ufeff" + json.dumps({"prompt": "ab"}, indent=1).replace("\n", "\r\n") + "\r\n\r\n"
    assert server.send(COMPLETIONS, body.encode()).status == 200
    assert server.requests[-1]["prompt"] == encode("ab")


def test_any_run_of_escapes_reads_as_in_python(server):
    pieces = ["\\", "\\\\", "\\ud83d", "\\uDE42", "\\u0041", "\\u", "u", "d83d", "\\n", '\\"', "é"]
    chance = random.Random(1)
    for _ in range(300):
        body = '{"prompt": "b", "prompt": "' + "".join(chance.choices(pieces, k=chance.randint(1, 5))) + '"}'
        answer = server.send("/tokenize", body.encode())
        try:
            text = json.loads(body)["prompt"].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        except ValueError:
            assert answer.status == 400, body
        else:
            assert answer.body["tokens"] == encode(text), body


def places(value):
    """Every container and key in a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        yield value, key
        yield from places(value[key])


def test_any_value_in_any_place_is_served_or_refused(server):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    use = {"type": "tool_use", "id": "1", "name": "now", "input": {"a": "b"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "R"}]}
    requests = {
        CHAT: {
            "messages": [*HELLO, calling("1", "2"), says("tool", "R", tool_call_id="1")],
            "tools": [{"type": "function", "function": {"name": "now", "parameters": schema, "strict": False}}],
            "chat_template_kwargs": {"enable_thinking": True},
            "stream_options": {"include_usage": True},
            "stop": ["a"],
            "seed": 1,
        },
        COMPLETIONS: {"prompt": [[1, 2]], "logprobs": 1, "echo": False, "top_p": 1, "stream": True},
        RESPONSES: {
            "input": [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
                {"type": "function_call", "call_id": "1", "name": "now", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "1", "output": "R"},
            ],
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "now"}]}],
            "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []},
            "reasoning": {"summary": "auto"},
        },
        MESSAGES: {
            "messages": [*HELLO, says("assistant", [use]), says("user", [result])],
            "tools": [{"name": "now", "input_schema": schema}],
            "tool_choice": {"type": "auto"},
            "thinking": {"type": "enabled"},
        },
    }
    values = [None, True, -1, 1e300, "", "\0", [], [None], [[]], {}, {"type": None}]
    chance = random.Random(1)
    for path, request in requests.items():
        assert server.send(path, request).status == 200
        for index in range(len(list(places(request)))):
            for value in chance.sample(values, 5):
                spoiled = copy.deepcopy(request)
                container, key = list(places(spoiled))[index]
                container[key] = value
                answer = server.send(path, spoiled)
                assert answer.status in (200, 400), (spoiled, answer.body)
