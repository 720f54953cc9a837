"""What a model says reaches the makers' packages alike in every dialect, streamed or whole."""

import anthropic
import openai
import pytest
from dialogues import Reply
from serving import END, FAIL, LOSE_DEVICE, PAUSE, TEMPLATE, THROW, ScriptedServer, encode, write_text_files

WRITE = {"type": "object", "properties": {"path": {"type": "string"}, "mode": {"type": "integer"}}}
TOOLS = {"write": WRITE, "now": {"type": "object", "properties": {}}}
HELLO = [{"role": "user", "content": "Hello"}]
THOUGHT = "hm\n</think>\n\n"
FAILURES = (openai.APIError, anthropic.APIError, RuntimeError)


def call(name, **arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


TAGS = "a </parameter> b </tool_call> c </think>"
REPLIES = {
    "text": (THOUGHT + 'Grüße "🙂"\n\ndata: x', Reply("hm", 'Grüße "🙂"\n\ndata: x')),
    "nothing": ("", Reply()),
    "ends in thinking": ("hm", Reply("hm")),
    "typed by the schema": (
        THOUGHT + "So:\n\n" + call("write", path=7, mode=7),
        Reply("hm", "So:", [("write", {"path": "7", "mode": 7})], "calls"),
    ),
    "parallel, one without arguments": (
        THOUGHT + call("now") + "\n" + call("write", path="é"),
        Reply("hm", "", [("now", {}), ("write", {"path": "é"})], "calls"),
    ),
    "call in thinking": ("hm\n" + call("now"), Reply("hm", "", [("now", {})], "calls")),
    "closing tag missing": (
        THOUGHT + call("write", path="a").removesuffix("</tool_call>"),
        Reply("hm", "", [("write", {"path": "a"})], "calls"),
    ),
    "tags in a value": (THOUGHT + call("write", path=TAGS), Reply("hm", "", [("write", {"path": TAGS})], "calls")),
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_is_taken_apart(server, dialect, streamed, name):
    script, expected = REPLIES[name]
    server.will_say(script)
    assert dialect(server, streamed, tools=TOOLS).ask("Go") == expected


def test_the_json_format_of_calls(tmp_path, dialect):
    with ScriptedServer(write_text_files(tmp_path, "{% set json_calls = true %}" + TEMPLATE)) as server:
        for streamed in (False, True):
            server.will_say(THOUGHT + '<tool_call>\n{"name": "write", "arguments": {"mode": 7}}\n</tool_call>')
            assert dialect(server, streamed, tools=TOOLS).ask("Go").calls == [("write", {"mode": 7})]


@pytest.mark.parametrize("last", ["<function=write>", "<parameter=path>\nab"])
def test_a_call_that_the_limit_cuts_off_is_not_run_and_the_conversation_goes_on(server, dialect, streamed, last):
    script = THOUGHT + call("write", path="abcdef")
    server.will_say(script)
    dialogue = dialect(server, streamed, tools=TOOLS)
    limit = len(encode(script[: script.index(last) + len(last)]))
    assert dialogue.ask("Go", limit=limit) == Reply("hm", ending="length")
    server.will_say(THOUGHT + "Sorry")
    assert dialogue.ask("Again").text == "Sorry"


def test_a_full_context_ends_a_reply(server, dialect, streamed):
    server.will_say(THOUGHT + "ab", None)
    assert dialect(server, streamed).ask("Go") == Reply("hm", "ab", ending="length")


def test_a_tool_loop_brings_back_what_the_model_said(server, dialect, streamed):
    dialogue = dialect(server, streamed, "Be brief.", TOOLS)
    calls = call("write", path="a", mode=7) + call("now")
    server.will_say(THOUGHT + calls)
    dialogue.ask("Go")
    first = server.prompt
    dialogue.answer("written", "noon")
    server.will_say(THOUGHT + "Done")
    assert dialogue.ask() == Reply("hm", "Done")
    results = "\n<tool_response>written</tool_response>\n<tool_response>noon</tool_response>"
    turns = f"{THOUGHT}{calls}<|im_end|>\n<|im_start|>user{results}<|im_end|>\n<|im_start|>assistant\n<think>\n"
    assert server.prompt == first + turns


def test_usage(server, dialect, streamed):
    server.will_say("abc</think>de")
    reply = dialect(server, streamed).ask("Go")
    prompt = len(server.requests[-1]["prompt"])
    assert (reply.prompt_tokens, reply.cached_tokens) == (prompt, prompt // 2)
    assert (reply.reply_tokens, reply.reasoning_tokens) == (7, 4)


def test_thinking_can_be_turned_off(server, dialect):
    server.will_say("Yes")
    assert dialect(server).ask("Go", thinks=False) == Reply("", "Yes")
    assert server.prompt.endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    ("options", "allowed", "forbidden"),
    [
        ({"choice": "required"}, call("now"), "No"),
        ({"choice": "write"}, call("write", mode=7), call("now")),
        ({"choice": "none", "schema": WRITE}, '{"mode": 7}', '{"mode": "7"}'),
    ],
)
def test_a_reply_is_constrained(server, dialect, options, allowed, forbidden):
    server.will_say(allowed)
    reply = dialect(server, tools=TOOLS).ask("Go", thinks=False, **options)
    assert reply.text == allowed if "schema" in options else len(reply.calls) == 1
    server.will_say(forbidden)
    with pytest.raises(FAILURES, match="the constraint forbids"):
        dialect(server, tools=TOOLS).ask("Go", thinks=False, **options)


def test_only_a_strict_tool_is_constrained(server, dialect):
    for strict in (False, True):
        dialect(server, tools=TOOLS, strict=strict).ask("Go", thinks=False)
        assert server.requests[-1]["constrained"] == strict


@pytest.mark.parametrize(("allowed", "constrained"), [("a", True), ("ab", False)])
def test_a_tool_that_is_not_allowed_is_ruled_out(server, allowed, constrained):
    def tools(names):
        return [{"type": "function", "function": {"name": name}} for name in names]

    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools(allowed)}}
    server.will_say(THOUGHT + "Yes")
    server.post("/v1/chat/completions", messages=HELLO, tools=tools("ab"), tool_choice=choice)
    assert server.requests[-1]["constrained"] == constrained


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "reasoning_budget": 8}),
        ("/v1/responses", {"input": HELLO, "reasoning": {"max_tokens": 8}}),
        ("/v1/messages", {"messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 8}}),
    ],
)
def test_a_budget_ends_the_thinking(server, path, fields):
    server.will_say(THOUGHT + "Yes")
    assert server.send(path, fields).status == 200
    server.will_say("h" * 12 + THOUGHT + "Yes")
    assert "the constraint forbids" in server.send(path, fields).body["error"]["message"]


@pytest.mark.parametrize(("fault", "cause"), [(FAIL, "NaN"), (THROW, "the device is lost")])
def test_a_failure_is_an_error_and_spoils_no_later_reply(server, dialect, streamed, fault, cause):
    server.will_say("hm", fault)
    with pytest.raises(FAILURES, match=cause):
        dialect(server, streamed).ask("Go")
    server.will_say(THOUGHT + "Fine")
    assert dialect(server, streamed).ask("Go").text == "Fine"


def test_health_fails_until_a_failed_device_works_again(server, dialect):
    server.will_say(LOSE_DEVICE)
    with pytest.raises(FAILURES, match="the device is lost"):
        dialect(server, streamed=False).ask("Go")
    assert server.send("/health").status == 503
    server.will_say(THOUGHT + "Fine")
    dialect(server, streamed=False).ask("Go")
    assert server.send("/health").status == 200


def test_pings_keep_a_quiet_stream_alive_and_change_nothing(text_files, dialect):
    quiet = [PAUSE] * 30
    with ScriptedServer(text_files, ping_ms=2) as server:
        server.will_say(*quiet, "h", *quiet, "m</think>a", *quiet, "b")
        assert dialect(server, streamed=True).ask("Go") == Reply("hm", "ab")


def test_a_stop_string_ends_the_answer_but_not_the_thinking(server):
    script = "END\n</think>\n\nabENcENDmore"
    server.will_say(script)
    chunks = server.openai.chat.completions.create(model="m", messages=HELLO, stop="END", stream=True)
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.delta.content or "" for choice in choices) == "abENc"
    assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["stop"]
    server.will_say(script)
    message = server.anthropic.messages.create(
        model="m", messages=HELLO, max_tokens=99, thinking={"type": "adaptive"}, stop_sequences=["x", "END"]
    )
    assert (message.content[0].thinking, message.content[1].text) == ("END", "abENc")
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "END")


def test_log_probabilities_of_chats_and_responses(server, streamed):
    def check(entries):
        assert [(entry.bytes, entry.logprob) for entry in entries] == [([97], -0.5), ([0xC3], -0.5), ([0xA9], -0.5)]
        assert [(other.token, other.logprob) for other in entries[0].top_logprobs] == [("a", -0.5), ("b", -1.5)]

    server.will_say("aé")
    options = {"model": "m", "top_logprobs": 2, "stream": streamed}
    found = server.openai.chat.completions.create(messages=HELLO, reasoning_effort="none", logprobs=True, **options)
    check([entry for piece in (found if streamed else [found]) for entry in piece.choices[0].logprobs.content])
    server.will_say(THOUGHT + "aé")
    found = server.openai.responses.create(input="Hello", include=["message.output_text.logprobs"], **options)
    check((list(found)[-1].response if streamed else found).output[1].content[0].logprobs[-3:])


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("prompt", ["ab", ["ab"], encode("ab"), [encode("ab")]])
def test_a_text_completion_is_neither_templated_nor_parsed(server, streamed, prompt):
    server.will_say("</think>é")
    # The package's type for a chunk wants a finish reason, which only the last chunk has.
    client = server.client(openai, _strict_response_validation=False) if streamed else server.openai
    found = client.completions.create(model="m", prompt=prompt, logprobs=1, stream=streamed)
    choices = [piece.choices[0] for piece in (found if streamed else [found])]
    assert server.prompt == "ab"
    assert ("".join(choice.text for choice in choices), choices[-1].finish_reason) == ("</think>é", "stop")
    assert [token for choice in choices for token in choice.logprobs.tokens] == [
        "</think>",
        r"bytes:\xc3",
        r"bytes:\xa9",
    ]
    assert choices[0].logprobs.text_offset[0] == 2


def test_echo_and_ignore_eos(server):
    server.will_say("c", END, "de")
    (choice,) = server.post("/v1/completions", prompt="ab", echo=True, ignore_eos=True, max_tokens=3)["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("abcd", "length")


def test_ignore_eos_goes_with_a_reasoning_budget(server):
    server.will_say("a\n</think>b", END, "cd")
    reply = server.post("/v1/chat/completions", messages=HELLO, reasoning_budget=1, ignore_eos=True, max_tokens=6)
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "bc", "reasoning_content": "a"}


def test_a_limit_of_no_tokens_only_reads_the_prompt(server):
    server.will_say("abc")
    message = server.anthropic.messages.create(model="m", messages=HELLO, max_tokens=0)
    assert (message.content, message.stop_reason, message.usage.output_tokens) == ([], "max_tokens", 0)
    assert server.requests[-1]["max_tokens"] == 1


def test_custom_tools_namespaces_and_summaries_as_codex_uses_them(server, streamed):
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "s: /.+/"},
    }
    write = {"type": "function", "name": "write", "parameters": WRITE, "strict": False}
    tools = [patch, {"type": "namespace", "name": "fs", "description": "", "tools": [write]}, {"type": "web_search"}]
    options = {"model": "m", "tools": tools, "reasoning": {"summary": "auto"}}
    said = THOUGHT + call("patch", input='+ "a"\n- b') + call("fs__write", mode=7)
    server.will_say(said)
    found = server.openai.responses.create(input=HELLO, stream=streamed, **options)
    output = [event.item for event in found if event.type == "response.output_item.done"] if streamed else found.output
    thought, custom, function = output
    assert thought.summary[0].text == "hm"
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "patch", '+ "a"\n- b')
    assert (function.namespace, function.name) == ("fs", "write")
    first = server.prompt
    assert "s: /.+/" in first and "web_search" not in first
    result = {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "ok"}
    server.openai.responses.create(input=[*HELLO, *(item.to_dict() for item in output), result], **options)
    assert server.prompt.startswith(first + said)


def test_a_custom_tool_in_a_chat(server):
    server.will_say(THOUGHT + call("patch", input="a\nb"))
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    completion = server.openai.chat.completions.create(model="m", messages=HELLO, tools=tools)
    assert completion.choices[0].message.tool_calls[0].custom.input == "a\nb"
