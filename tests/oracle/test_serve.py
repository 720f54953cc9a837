"""`terrace serve` with the engine behind it. tests/server holds what needs no model."""

import json
import random
import shutil
import string
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from dialogues import DIALECTS, Chat, Messages, Responses
from harness import BUILD, execute
from serving import Server, raw_request, wait_until, write_text_files

CITY = {"type": "string", "enum": ["Paris", "Oslo"]}
WEATHER = {"type": "object", "properties": {"city": CITY}, "required": ["city"], "additionalProperties": False}
TOOLS = {"get_weather": WEATHER}
CHECK = Path(__file__).parents[2] / "tools" / "check_server.py"


def command(*options):
    return [BUILD / "terrace", "serve", "--port", 0, "--device", "cpu", "--threads", 1, *options]


@pytest.fixture(scope="module")
def model(small_model, tmp_path_factory):
    """Flash-Next in small, whose recurrent state cannot be cut back as keys and values can."""
    return write_text_files(shutil.copytree(small_model("qwen4exp").folder, tmp_path_factory.mktemp("serve") / "tiny"))


def letters(seed, count):
    return "".join(random.Random(seed).choices(string.ascii_letters, k=count))


def scored_reply(server, text, tokens):
    """The choice, with its log-probabilities, and the number of cached tokens."""
    options = {"max_tokens": tokens, "temperature": 1, "seed": 7, "logprobs": True, "top_logprobs": 5}
    messages = [{"role": "user", "content": text}]
    completion = server.openai.chat.completions.create(model="any", messages=messages, **options)
    return completion.choices[0].to_dict(), completion.usage.prompt_tokens_details.cached_tokens


def check_same_reply(options, text, others, tokens):
    with Server(*command(*options)) as server:
        alone, cached = scored_reply(server, text, tokens)
        assert cached == 0 and len(alone["logprobs"]["content"]) > 1
        again, cached = scored_reply(server, text, tokens)
        assert cached > 0 and again == alone
    with Server(*command(*options, "--parallel", 9)) as server, ThreadPoolExecutor(9) as pool:
        for _ in ("cold", "cached"):
            replies = list(
                pool.map(lambda text: scored_reply(server, text, tokens)[0], [*others[:4], text, *others[4:]])
            )
            assert replies[4] == alone
        assert server.metric("reply_tokens_total") > 2 * server.metric("decode_steps_total")


def test_a_reply_is_the_same_alone_or_among_eight_and_cached_or_cold(model):
    text = letters(0, 300)
    others = [text[: 50 * seed] + letters(seed, 9 * seed) for seed in range(1, 9)]
    check_same_reply(["-m", model, "--prefill", 128], text, others, tokens=60)


def test_three_agents_find_their_histories_in_the_cache(model):
    """One sends everything back, one strips the thinking, and one has a billing line. New queries come too."""
    system = letters(0, 300)
    with Server(*command("-m", model, "-c", 4096, "--reasoning-budget", 4)) as server:
        agents = [
            dialect(server, system=system, tools={"go": {"type": "object", "properties": {}}})
            for dialect in (Responses, Chat, Messages)
        ]
        seen, cached, last = [0] * 3, [0] * 3, [0] * 3
        for turn in range(30):
            for message in agents[1].history:
                message.pop("reasoning_content", None)
            agents[2].system = f"x-anthropic-billing-header: cch={turn};\n{system}"
            for index, agent in enumerate(agents):
                query = letters(f"{turn} {index}", 12) if turn % 10 == 0 else None
                reply = agent.ask(query, choice="go", temperature=0)
                agent.answer(str(turn))
                seen[index] += last[index]
                cached[index] += min(reply.cached_tokens, last[index])
                last[index] = reply.prompt_tokens
        shares = [part / whole for part, whole in zip(cached, seen, strict=True)]
        print(f"shares of seen tokens from the cache: {shares}; last prompts: {last}")
        assert min(shares) >= 0.95


def test_a_disconnect_frees_the_only_slot(model):
    with Server(*command("-m", model, "-c", 65536, "--parallel", 1)) as server:
        endless = raw_request("/v1/completions", {"prompt": "a", "ignore_eos": True})
        with server.connect(endless):
            wait_until(lambda: server.metric("reply_tokens_total") > 0)
        assert server.post("/v1/completions", prompt="b", max_tokens=2, ignore_eos=True)["usage"]["total_tokens"] == 3
        assert server.metric("requests_running") == server.metric("kv_pages_busy") == 0
        assert server.metric("reply_tokens_total") < 60000


def test_the_options_reach_the_server(model, tmp_path):
    template = tmp_path / "plain.jinja"
    template.write_text("{{ messages[-1].content }} {{ enable_thinking }}")
    options = ["--api-key", "a", "--api-key", "b", "--alias", "mine", "--chat-template", template, "--reasoning", "off"]
    with Server(*command("-m", model, "-c", 300, "-n", 3, *options)) as server:
        assert server.send("/v1/models").status == 401
        (entry,) = server.client(openai, api_key="a").models.list()
        assert (entry.id, entry.max_model_len) == ("mine", 300)
        request, key = {"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True}, {"x-api-key": "b"}
        assert server.send("/apply-template", request, key).body == {"prompt": "Hi False"}
        assert server.send("/v1/chat/completions", request, key).body["usage"]["completion_tokens"] == 3
        taken = execute(*command("-m", model, "--port", server.port))
        assert taken.returncode == 1 and f"cannot listen on port {server.port}" in taken.stderr
    assert "anyone" not in "".join(server.log)


def test_listening_beyond_loopback_without_a_key_is_warned_of(tmp_path):
    """The model is missing, so nothing is served."""
    open_to_all = command("-m", tmp_path / "missing.gguf", "--host", "0.0.0.0")
    assert "set --api-key" in execute(*open_to_all).stderr
    assert "set --api-key" not in execute(*open_to_all, "--api-key", "a").stderr


def test_a_short_soak_and_the_check_for_cards(model):
    server = [BUILD / "terrace", "serve", "-m", model, "--device", "cpu", "--threads", 1, "-c", 8192, "--queue", 16]
    result = execute(sys.executable, CHECK, "--requests", 200, "--", *server)
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["soak"]["outcomes"].keys() >= {"200", "400", "disconnect"}


@pytest.fixture(scope="module")
def default_model():
    with Server(*command("-c", 1024, "--temperature", 0)) as server:
        yield server


@pytest.mark.real_weights
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_tool_loop_on_the_default_model(default_model, dialect, streamed):
    dialogue = dialect(default_model, streamed, "You report the weather.", TOOLS, strict=True)
    reply = dialogue.ask("What is the temperature in Oslo?", choice="get_weather")
    assert (reply.calls, reply.ending) == ([("get_weather", {"city": "Oslo"})], "calls")
    dialogue.answer("It is 17 degrees in Oslo.")
    reply = dialogue.ask(choice="none", limit=20)
    assert "17" in reply.text and reply.cached_tokens > 0


@pytest.mark.real_weights
@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_other_routes_on_the_default_model(default_model):
    server, text = default_model, "The days of the week are Monday, Tuesday,"
    tokens = server.post("/tokenize", prompt=text)["tokens"]
    assert server.post("/detokenize", tokens=tokens)["content"] == text
    client = server.client(openai, _strict_response_validation=False)
    (model,) = client.models.list()
    assert (
        [entry.id for entry in server.anthropic.models.list()] == [model.id] == ["HuggingFaceTB/SmolLM2-135M-Instruct"]
    )
    whole = client.completions.create(model=model.id, prompt=text, max_tokens=4).choices[0].text
    chunks = client.completions.create(model=model.id, prompt=tokens, max_tokens=4, stream=True)
    assert whole == "".join(chunk.choices[0].text for chunk in chunks) == " Wednesday, Thursday,"
    dialogue = Messages(server)
    reply = dialogue.ask("Name the capital of France, as JSON.", schema=WEATHER)
    assert json.loads(reply.text) == {"city": "Paris"}
    count = server.anthropic.messages.count_tokens(model=model.id, messages=dialogue.history[:1])
    assert count.input_tokens == reply.prompt_tokens


@pytest.mark.real_weights
def test_the_default_model_gives_the_same_reply_in_any_company():
    others = [f"Count to {number}." for number in range(8)]
    check_same_reply(["-c", 512], "Why are terraces built on hills?", others, tokens=8)
