"""The monitor's routes with the engine behind them."""

import pytest
from harness import BUILD, GPUS
from serving import Server
from test_disk import EXPERTS, least_ram, model, small_card  # noqa: F401

LAYERS, USED = 3, 3


@pytest.mark.parametrize("device", ["cpu", *GPUS[:1]])
def test_the_census_counts_each_use_and_finds_each_expert(model, device):  # noqa: F811
    options = small_card(model, device, "-c", 16, "--cache-ram", 0)
    command = [BUILD / "terrace", "serve", "-m", model, "--port", 0, "--device", device, "--threads", 1, *options]
    with Server(*command, *least_ram(*command)) as server:
        server.post("/v1/completions", prompt=[1, 2], max_tokens=4, temperature=0, ignore_eos=True)
        figures, layers = server.send("/monitor").body, server.send("/monitor/experts").body["layers"]
        steps = server.metric("decode_steps_total")
    assert (figures["tokens"]["reply"], figures["kv_cache"]) == (4, None)
    assert steps >= 3 and [sum(layer["uses"]) for layer in layers] == [USED * steps] * LAYERS

    places = "".join(layer["places"] for layer in layers)
    gpu, cache, store = figures["gpu"], figures["expert_cache"], figures["expert_store"]
    assert len(places) == LAYERS * EXPERTS and "d" in places
    assert 0 < places.count("r") <= store["slots"] and store["read_bytes"] > 0
    if device == "cpu":
        assert (gpu, cache, places.count("g")) == (None, None, 0)
        assert store["hits"] + store["misses"] == USED * steps * LAYERS
    else:
        assert 0 < gpu["expert_bytes"] < gpu["bytes"] <= gpu["limit_bytes"]
        assert 0 < places.count("g") <= cache["slots"]
        assert cache["hits"] + cache["on_cpu"] + cache["over_link"] == USED * steps * LAYERS
