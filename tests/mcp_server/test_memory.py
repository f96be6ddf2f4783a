def test_status_tells_that_redis_is_nearly_full(connect, server):
    assistant = connect(url=server.url)
    assert assistant("status")["needs_attention"] == []
    server.client.setrange("ballast", 40_000_000, "x")
    server.client.config_set("maxmemory", int(server.client.info()["used_memory"] / 0.9))
    (concern,) = assistant("status")["needs_attention"]
    assert "At maxmemory it will refuse new tasks" in concern["words"]
    assert concern["next"]["for_the_user"].startswith("rtq doctor")
